"""The index of which steps use each buffer."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from mgbcore.kernels.kernel import Kernel


class Uses:
    """Each table gives a buffer's steps by position, in order and without repeats.

    The keys are in the order in which the buffers are first written, read or used.
    """

    def __init__(self, kernels: Iterable[Kernel]) -> None:
        writers: defaultdict[int, list[int]] = defaultdict(list)
        readers: defaultdict[int, list[int]] = defaultdict(list)
        users: defaultdict[int, list[int]] = defaultdict(list)
        for position, kernel in enumerate(kernels):
            written = [target.buffer for target in kernel.targets]
            read = {source.buffer: None for source in kernel.sources}
            for buffer in written:
                writers[buffer].append(position)
            for buffer in read:
                readers[buffer].append(position)
            for buffer in {**dict.fromkeys(written), **read}:
                users[buffer].append(position)
        self.writers, self.readers, self.users = dict(writers), dict(readers), dict(users)

    @cached_property
    def rewritten(self) -> set[int]:
        """The buffers that one step reads, and that another writes after that."""
        return {
            buffer
            for buffer, writers in self.writers.items()
            if any(x < writers[-1] and x not in writers for x in self.readers.get(buffer, ()))
        }

    def only_writer(self, buffer: int) -> int | None:
        """The step that writes the buffer, if exactly one does."""
        writers = self.writers.get(buffer, ())
        return writers[0] if len(writers) == 1 else None
