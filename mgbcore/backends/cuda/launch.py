"""Writes the entry point of a kernel around a template from `include`, and launches it."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.backends.cuda import driver
from mgbcore.backends.cuda.loops import PACK_BYTES, Axis, as_struct, reach_of
from mgbcore.kernels.expression import MAX_MAP_OPERATIONS

THREADS = 256
# Below this, offsets have 32 bits with room to spare for the threads past a loop's end.
NARROW_REACH = 1 << 30

# Puts a kernel's work on the current stream, given its target and sources.
Prepared: TypeAlias = Callable[..., None]


class Launch:
    """A call of `template(arguments)`, whose arguments may use the pointers and the values by name.

    `pointers` gives the C++ type of each address that a launch takes. A value is a number or a
    loop. No length or stride is in the source, so one compiled kernel serves many shapes.
    """

    def __init__(
        self,
        header: str,
        template: str,
        arguments: Sequence[str],
        *,
        pointers: dict[str, str],
        values: dict[str, int | list[Axis]],
        blocks: int,
        definitions: str = "",
        reach: int = 0,
    ) -> None:
        loops = [value for value in values.values() if isinstance(value, list)]
        self.bits = 32 if max(reach, *map(reach_of, loops)) < NARROW_REACH else 64
        self._name, self._grid = "mgbcore_" + template.partition("<")[0], (blocks,)
        self._values = [
            as_struct(value, self.bits) if isinstance(value, list) else np.int64(value)
            for value in values.values()
        ]
        parameters = [f"{kind}* {name}" for name, kind in pointers.items()]
        parameters += [f"{_type_of(value)} {name}" for name, value in values.items()]
        self._source = (
            f"using Offset = {'int' if self.bits == 32 else 'long long'};\n"
            f"constexpr int THREADS = {THREADS};\n"
            f'#include "{header}"\n{definitions}\n'
            f'extern "C" __global__ void __launch_bounds__(THREADS) {self._name}(\n'
            f"    {', '.join(parameters)}\n) {{\n"
            f"    {template}({', '.join(arguments)});\n}}\n"
        )
        self._function: Any = None

    def __call__(self, *addresses: int) -> None:
        if self._function is None:
            gpu = driver.cupy.cuda.runtime.getDevice()
            self._function = driver.load_kernel(self._source, self._name, gpu)
        self._function(self._grid, (THREADS,), (*addresses, *self._values))


def _type_of(value: int | list[Axis]) -> str:
    if isinstance(value, list):
        return f"const Loop<{len(value)}, {len(value[0].strides)}>"
    return "int64"


def blocks_for(positions: int, each_thread: int = 1) -> int:
    return -(-positions // (THREADS * each_thread))


def for_each_alignment(prepare: Callable[[tuple[int, ...]], Prepared]) -> Prepared:
    """Prepares a variant for each alignment of the addresses, which limits the width of a pack."""
    variant = lru_cache(maxsize=16)(prepare)

    def run(*tensors: Tensor) -> None:
        variant(tuple([x._address % PACK_BYTES for x in tensors]))(*tensors)

    return run


class _Status(threading.local):
    """Flags in pinned memory, which a kernel sets from the GPU only when it fails."""

    pinned: Any = None

    def cleared(self) -> int:
        """Clears the flags and returns their address."""
        if self.pinned is None:
            self.pinned = driver.cupy.cuda.alloc_pinned_memory(4 * MAX_MAP_OPERATIONS)
            self.flags = np.frombuffer(self.pinned, np.int32, MAX_MAP_OPERATIONS)
        self.flags.fill(0)
        return int(self.pinned.ptr)

    def checkpoint(self) -> Any:
        """An event after the kernels that may fail, so that others can start before the wait."""
        cuda = driver.cupy.cuda
        return cuda.get_current_stream().record(cuda.Event(disable_timing=True))

    def first_failure(self, checkpoint: Any = None) -> int | None:
        """The first flag that is set, if any, after awaiting the checkpoint or current stream."""
        (checkpoint or driver.cupy.cuda.get_current_stream()).synchronize()
        first = int(self.flags.argmax())
        return first if self.flags[first] else None


status = _Status()
