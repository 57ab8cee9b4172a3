"""The *taps* of resizing and pooling: the inputs that each position along an axis combines."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

FRACTION_BITS = 22  # of a weight in fixed point, as in Pillow


class Taps(NamedTuple):
    """Position `o` combines the `counts[o]` inputs from `first[o]` on.

    Neither the first nor the last input ever moves backwards as `o` grows. An input of weight zero
    adds nothing, even if it is NaN or infinite.
    """

    first: NDArray[Any]
    counts: NDArray[Any]
    weights: NDArray[Any] | None = None  # by position and tap
    divisors: NDArray[Any] | None = None  # of the sum; both axes have them, or neither

    @classmethod
    def between(cls, starts: NDArray[Any], stops: NDArray[Any], length: int) -> "Taps":
        first = starts.clip(0, length)
        return cls(first, stops.clip(0, length) - first)

    @classmethod
    def clamped(cls, starts: NDArray[Any], weights: NDArray[Any], length: int) -> "Taps":
        """Taps past an end of the axis give their weight to that end."""
        inputs = (starts[:, None] + np.arange(weights.shape[1])).clip(0, length - 1)
        first, merged = inputs[:, 0], np.zeros_like(weights)
        np.add.at(merged, (np.arange(len(first))[:, None], inputs - first[:, None]), weights)
        return cls(first, inputs[:, -1] + 1 - first, merged)

    @property
    def most(self) -> int:
        """The taps that each position has room for."""
        return int(self.counts.max(initial=1)) if self.weights is None else self.weights.shape[1]

    def whole_weights(self) -> NDArray[np.int32]:
        """The weights in fixed point, with halves rounded away from zero."""
        assert self.weights is not None
        scaled = self.weights * (1 << FRACTION_BITS)
        return np.asarray(scaled + np.copysign(0.5, scaled), np.int32)

    def read_by(self, start: int, stop: int) -> tuple[int, int]:
        """The range of inputs that the positions [start, stop) read."""
        return int(self.first[start]), int(self.first[stop - 1] + self.counts[stop - 1])

    def part(self, start: int, stop: int, origin: int) -> "Taps":
        """The taps of the positions [start, stop), with the inputs counted from `origin`."""
        kept = slice(start, stop)
        weights, divisors = (x if x is None else x[kept] for x in (self.weights, self.divisors))
        return Taps(self.first[kept] - origin, self.counts[kept], weights, divisors)

    def positions(self) -> NDArray[Any]:
        """The input that each (position, tap) reads. Positions with fewer taps repeat the last."""
        reach = np.minimum(np.arange(self.most), self.counts[:, None] - 1)
        return np.asarray(self.first[:, None] + reach)

    def transposed(self, length: int) -> "Taps":
        """The adjoint's taps: for each of the `length` inputs, the positions that read it."""
        inputs = np.arange(length)
        first = np.searchsorted(self.first + self.counts, inputs, "right")
        taps = Taps(first, np.searchsorted(self.first, inputs, "right") - first)
        readers = taps.positions().clip(0)
        weights = np.ones(readers.shape)
        if self.weights is not None:
            own = inputs[:, None] - self.first[readers]
            weights = self.weights[readers, own.clip(0, self.most - 1)]
        if self.divisors is not None:
            weights /= self.divisors[readers]
        return taps._replace(weights=weights)
