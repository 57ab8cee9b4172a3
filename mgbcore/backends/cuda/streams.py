"""Streams, and the events that order one after another.

A *queue* is one stream of one GPU. A *mark* is a position in a queue's work. It costs nothing until
another queue waits for it. Only then is an event recorded, which also covers any work added since.
"""

import itertools
import threading
from typing import Any, NamedTuple

from mgbcore.backends.cuda import driver
from mgbcore.kernels.device import Device

DEFAULT = 0  # the legacy default stream, which CuPy and PyTorch use too
UPLOADS, DOWNLOADS = -1, -2

_creating = threading.Lock()
_outer = threading.local()  # the streams that were current before ours
_queues: "dict[tuple[int, int], Queue]" = {}


class Mark(NamedTuple):
    """Stands for all the work that a queue had been given when it issued this number."""

    queue: "Queue"
    number: int
    event: Any = None

    def recorded(self) -> "Mark":
        return self if self.event is not None else self.queue.record()


class Queue:
    """One stream of one GPU. `with queue:` makes both current in CuPy."""

    def __init__(self, gpu: int, number: int) -> None:
        driver.require_gpu(gpu)
        cuda = driver.cupy.cuda
        self.gpu, self._device = gpu, cuda.Device(gpu)
        with self._device:
            self.stream = (
                driver.legacy_stream() if number == DEFAULT else cuda.Stream(non_blocking=True)
            )
        self._numbers = itertools.count(1)
        self._followed: dict[Queue, int] = {}

    def __enter__(self) -> None:
        self._device.__enter__()
        # CuPy's `with stream` would forget a stream that the user chose with `use`.
        vars(_outer).setdefault("streams", []).append(driver.cupy.cuda.get_current_stream())
        self.stream.use()

    def __exit__(self, *error: object) -> None:
        _outer.streams.pop().use()
        self._device.__exit__(*error)

    def mark(self) -> Mark:
        return Mark(self, next(self._numbers))

    def record(self) -> Mark:
        """A mark with its event, which covers no later work."""
        mark = self.mark()
        with self._device:
            event = self.stream.record(driver.cupy.cuda.Event(disable_timing=True))
        return mark._replace(event=event)

    def follow(self, mark: Mark) -> None:
        """Makes the work that comes next wait for the mark. The queue must be current."""
        if mark.queue is not self and self._followed.get(mark.queue, 0) < mark.number:
            mark = mark.recorded()
            self.stream.wait_event(mark.event)
            self._followed[mark.queue] = mark.number


def queue_of(gpu: int, number: int) -> Queue:
    if (gpu, number) not in _queues:
        with _creating:
            _queues[gpu, number] = _queues.get((gpu, number)) or Queue(gpu, number)
    return _queues[gpu, number]


def used_gpus() -> set[int]:
    return {gpu for gpu, _ in list(_queues)}


def synchronize(device: Device | None) -> None:
    for (gpu, number), queue in list(_queues.items()):
        if device is None or (gpu == device.gpu and number in (device.stream, UPLOADS)):
            with queue:
                queue.stream.synchronize()
