"""SciPy's special functions. One operator serves them all, and calls the ufunc's own loop.

No other library's ufunc has an operator. Its loop may draw random numbers, start threads of its
own or keep state, and a cache could not refer to it without keeping it alive.
"""

import math
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.kernels.expression import Apply, Call, DType, Expression
from mgbcore.kernels.records import record
from mgbcore.ops.copies import converted
from mgbcore.ops.elementwise.base import WEAK_TYPES, Ufunc, resolve_dtypes
from mgbcore.ops.elementwise.selection import where
from mgbcore.ops.elementwise.ufuncs import Partials, exp, log, log1p, sign

# It has every ufunc of `scipy.special`, and the private ones that SciPy's Python functions call.
_MODULE = "scipy.special._ufuncs"
# Those with a function in CUDA's `special.cuh`, which takes real numbers.
ON_GPU = frozenset([
    "entr", "erf", "erfc", "erfcx", "expit", "gamma", "gammaln", "log_expit", "log_ndtr", "logit",
    "ndtr", "psi", "xlog1py", "xlogy",
])  # fmt: skip
# These enter Python only if `scipy.special.errstate` asks them to. Any other may warn or raise:
# some warn of a float that they truncate, some allocate, and Boost's raise OverflowError.
QUIET = ON_GPU | {
    "_zeta", "beta", "betaln", "dawsn", "erfi", "expm1", "exprel", "i0", "i0e", "i1", "i1e", "j0",
    "j1", "k0", "k0e", "k1", "k1e", "log1p", "loggamma", "ndtri", "rel_entr", "rgamma", "y0", "y1",
}  # fmt: skip


def reports_errors() -> bool:
    """Whether `scipy.special.errstate` asks for a warning or an error on this thread."""
    actions = sys.modules[_MODULE].geterr()
    actions.pop("memory", None)  # it raises by default, and never in a quiet function
    return set(actions.values()) != {"ignore"}


@record
class Special(Ufunc):
    """The result at this position of the ufunc that `scipy.special` has under this name."""

    function: str
    position: int = 0
    name = "scipy.special"

    def __post_init__(self) -> None:
        ufunc = vars(import_module(_MODULE)).get(self.function)
        if not _is_elementwise(ufunc) or _class_for(self.function) is not type(self):
            raise ValueError(f"scipy.special has no ufunc {self.function!r}")
        assert isinstance(ufunc, np.ufunc)
        if not 0 <= self.position < ufunc.nout:
            raise ValueError(
                f"{self.function}: the results are 0 to {ufunc.nout - 1}, got {self.position}"
            )
        vars(self).update(name=self.function, may_raise=self.function not in QUIET)

    @property
    def ufunc(self) -> np.ufunc:  # type: ignore[override]
        ufunc: np.ufunc = getattr(sys.modules[_MODULE], self.function)
        return ufunc

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.function, self.position)

    @property
    def is_loud(self) -> bool:
        return self.may_raise or reports_errors()

    def coerce(self, *operands: ArrayLike) -> Iterable[Tensor]:
        """Casts all the operands where the numbers, once they have dtypes, choose another loop."""
        tensors = list(super().coerce(*operands))
        kinds: list[Any] = [
            x.__class__ if x.__class__ in WEAK_TYPES else tensor.dtype
            for x, tensor in zip(operands, tensors, strict=True)
        ]
        loop = resolve_dtypes(self.name, self.ufunc, *kinds)
        if loop == resolve_dtypes(self.name, self.ufunc, *(x.dtype for x in tensors)):
            return tensors
        return [converted(x, dtype, copy=False) for x, dtype in zip(tensors, loop, strict=False)]

    def runs_on_gpu(self, *dtypes: DType) -> bool:
        return self.function in ON_GPU and all(dtype.kind != "c" for dtype in dtypes)

    def expression(self, dtype: DType, *operands: Expression) -> Expression:
        dtypes = [x.dtype for x in operands]
        call = Call(
            self.ufunc,
            self.result_dtypes(*dtypes),
            self.position,
            reports_errors,
            self.may_raise,
            self.runs_on_gpu(*dtypes),
        )
        return Apply(call, operands, dtype)

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return PARTIALS.get(self.function, super().partials)(result, *inputs)


class PrivateSpecial(Special, abstract=True):
    """One that SciPy may rename or change in any release, and that a file therefore cannot name."""


def _is_elementwise(ufunc: object) -> bool:
    return isinstance(ufunc, np.ufunc) and ufunc.signature is None


def _class_for(function: str) -> type[Special]:
    return PrivateSpecial if function.startswith("_") and function not in PARTIALS else Special


def special_operators(ufunc: np.ufunc) -> tuple[Ufunc, ...]:
    """The operator for each result of one of SciPy's ufuncs. Any other ufunc has none."""
    is_scipys = getattr(sys.modules.get(_MODULE), ufunc.__name__, None) is ufunc
    return _operators(ufunc.__name__) if is_scipys and _is_elementwise(ufunc) else ()


@cache
def _operators(function: str) -> tuple[Ufunc, ...]:
    first = _class_for(function)(function)
    return first, *(type(first)(function, position) for position in range(1, first.ufunc.nout))


def _of(function: str, *operands: ArrayLike) -> Tensor:
    return apply(_operators(function)[0], *operands)


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    """`a / b`, but 0 where both are, since `xlogy(0, b)` is 0 for every `b`."""
    return a / (b + ((a == 0) & (b == 0)))


def _over(y: Tensor, x: Tensor) -> Tensor:
    """`y / x` for a Bessel function of order 1, with its limit at 0."""
    return where(x == 0, 0.5, y / (x + (x == 0)))


def _betaln_partials(y: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    return [_of("psi", x) - _of("psi", a + b) for x in (a, b)]


def _zeta_partials(y: Tensor, s: Tensor, x: Tensor) -> Sequence[ArrayLike]:
    if s._is_traced:
        raise TypeError("zeta has no gradient. Define one, or use mg.stop_gradient")
    return [0, -s * _of("_zeta", s + 1, x)]  # a constant order, as in the derivatives of `psi`


_SLOPE_OF_ERF, _ROOT_OF_TAU = 2 / math.sqrt(math.pi), math.sqrt(math.tau)
# Each rule takes the result and the inputs, and lists the derivative by each input.
PARTIALS: dict[str, Partials] = {
    "erf": lambda y, x: [_SLOPE_OF_ERF * exp(-x * x)],
    "erfc": lambda y, x: [-_SLOPE_OF_ERF * exp(-x * x)],
    "erfcx": lambda y, x: [2 * x * y - _SLOPE_OF_ERF],
    "erfi": lambda y, x: [_SLOPE_OF_ERF * exp(x * x)],
    "erfinv": lambda y, x: [exp(y * y) / _SLOPE_OF_ERF],
    "erfcinv": lambda y, x: [exp(y * y) / -_SLOPE_OF_ERF],
    "dawsn": lambda y, x: [1 - 2 * x * y],
    "ndtr": lambda y, x: [exp(x * x / -2) / _ROOT_OF_TAU],
    "ndtri": lambda y, x: [exp(y * y / 2) * _ROOT_OF_TAU],
    "log_ndtr": lambda y, x: [2 / _ROOT_OF_TAU / _of("erfcx", x / -math.sqrt(2))],
    "expit": lambda y, x: [y * _of("expit", -x)],  # 1 - y would lose the upper tail
    "log_expit": lambda y, x: [_of("expit", -x)],
    "logit": lambda y, x: [1 / (x * (1 - x))],
    "expm1": lambda y, x: [y + 1],
    "log1p": lambda y, x: [1 / (1 + x)],
    "xlogy": lambda y, a, b: [log(b), _ratio(a, b)],
    "xlog1py": lambda y, a, b: [log1p(b), _ratio(a, 1 + b)],
    "entr": lambda y, x: [-1 - log(x)],
    "rel_entr": lambda y, a, b: [1 + log(a / b), -_ratio(a, b)],
    "gamma": lambda y, x: [y * _of("psi", x)],
    "gammaln": lambda y, x: [_of("psi", x)],
    "loggamma": lambda y, x: [_of("psi", x)],
    "psi": lambda y, x: [_of("_zeta", 2.0, x)],
    "_zeta": _zeta_partials,
    "betaln": _betaln_partials,
    "beta": lambda y, a, b: [y * partial for partial in _betaln_partials(y, a, b)],
    "i0": lambda y, x: [_of("i1", x)],
    "i1": lambda y, x: [_of("i0", x) - _over(y, x)],
    "i0e": lambda y, x: [_of("i1e", x) - sign(x) * y],
    "i1e": lambda y, x: [_of("i0e", x) - _over(y, x) - sign(x) * y],
    "j0": lambda y, x: [-_of("j1", x)],
    "j1": lambda y, x: [_of("j0", x) - _over(y, x)],
}
