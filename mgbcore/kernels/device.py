"""Where a tensor's memory lies and its kernels run."""

import re
from dataclasses import dataclass

MAX_GPUS, MAX_STREAMS = 64, 64


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Device:
    """A place to compute: "cpu", "cuda", "cuda:1" (GPU 1) or "cuda:0:2" (stream 2 of GPU 0).

    The streams of one GPU share its memory. Equal devices are one object.
    """

    name: str
    gpu: int | None
    stream: int

    def __new__(cls, name: str) -> "Device":
        found = re.fullmatch(r"cpu|cuda(?::(\d{1,9})(?::(\d{1,9}))?)?", str(name), re.ASCII)
        if found is None:
            raise ValueError(
                f"a device is 'cpu', 'cuda', 'cuda:GPU' or 'cuda:GPU:STREAM'; got {name!r}"
            )
        gpu, stream = map(int, found.groups("0"))
        if gpu >= MAX_GPUS or stream >= MAX_STREAMS:
            raise ValueError(
                f"there are at most {MAX_GPUS} GPUs with {MAX_STREAMS} streams each, got {name!r}"
            )
        return _device(None if found[0] == "cpu" else gpu, stream)

    def __reduce__(self) -> tuple[object, ...]:
        return Device, (self.name,)

    def __repr__(self) -> str:
        return f"Device({self.name!r})"

    def __str__(self) -> str:
        return self.name


_devices: dict[str, Device] = {}


def _device(gpu: int | None, stream: int) -> Device:
    name = "cpu" if gpu is None else f"cuda:{gpu}:{stream}" if stream else f"cuda:{gpu}"
    device = object.__new__(Device)
    vars(device).update(name=name, gpu=gpu, stream=stream)
    return _devices.setdefault(name, device)


CPU = Device("cpu")


def as_device(device: Device | str | None, default: Device = CPU) -> Device:
    if device is None:
        return default
    return device if isinstance(device, Device) else Device(device)
