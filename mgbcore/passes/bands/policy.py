"""What the planning of bands weighs: time against memory."""

from typing import NamedTuple

from mgbcore._ext.shapes.derivation import smaller
from mgbcore.kernels.kernel import Kernel

_DOUBLING_BYTES = 128 << 20
_MOST_DOUBLINGS = 1 << 12


class Policy(NamedTuple):
    """The defaults put speed first. A memory limit tries thriftier ones."""

    large_bytes: int = 1 << 20  # a smaller buffer stays in the cache anyway
    band_bytes: int = 64 << 10  # of a band's largest loop, if nothing calls for more
    workspace_bytes: int = 20 << 20  # the most for one band, where shorter bands can help
    price: int = 4  # the work that is worth doing to keep one byte out of memory
    allows_thin_bands: bool = False  # which take a few bytes from each row of an array
    allows_setups: bool = True  # of kernels that do some work again for each band
    counts_scratch: bool = False  # which library calls may allocate; most take far less
    most_copies: int = 256  # of one step, over all the bodies; each takes time to plan

    def scratch_of(self, kernel: Kernel) -> int:
        return kernel.scratch_bytes if self.counts_scratch else 0

    def worth_of(self, nbytes: int) -> int:
        """The work that is worth doing so that a buffer never exists.

        A byte of a larger buffer is worth more, so that no size is too large to run.
        """
        share = smaller(nbytes * self.price // _DOUBLING_BYTES, self.price * _MOST_DOUBLINGS)
        return nbytes * (self.price + share)


DEFAULT = Policy()
