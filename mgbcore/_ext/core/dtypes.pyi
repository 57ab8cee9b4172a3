from typing import Any

import numpy as np
from numpy.typing import DTypeLike

DTYPE_NAMES: tuple[str, ...]

def as_dtype(dtype_like: DTypeLike) -> np.dtype[Any]: ...
def cast_dtype(dtype_like: DTypeLike) -> np.dtype[Any]: ...
def named_dtype(name: str) -> np.dtype[Any]: ...
