"""Operators that only NumPy's functions and methods use, and that load with the first of those.

Importing the package registers them all, as loading a saved program needs.
"""

from mgbcore.ops.routines import (  # noqa: F401
    bits,
    convolution,
    histograms,
    interpolation,
    memory_views,
    partitions,
    ranks,
    segments,
)
