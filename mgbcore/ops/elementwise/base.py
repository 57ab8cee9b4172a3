"""What elementwise operators share: broadcasting, NumPy's promotion and its axis order."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

from mgbcore._ext.core.axes import elementwise_layout
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import Builtin, Value
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.spec import Lengths, Spec, broadcast_shapes, broadcasts_to
from mgbcore.kernels.descriptions import Map
from mgbcore.kernels.expression import Apply, Call, DType, Expression, Primitive, Region, cast
from mgbcore.kernels.kernel import Kernel
from mgbcore.ops.copies import converted
from mgbcore.ops.values import from_python

# A Python number of these types takes the dtype of the arrays beside it. A bool does not.
WEAK_TYPES = (int, float, complex)
# Before NumPy 2.6, `ufunc.at` and `ufunc.outer` give a Python number its default dtype.
ARE_NUMBERS_ALWAYS_WEAK = np.multiply.outer(1.0, np.ones(1, np.float32)).dtype == np.float32
# The operators of NumPy's ufuncs: for those with one result, and for each result of any.
UFUNCS: "dict[np.ufunc, Ufunc]" = {}
BY_RESULT: "dict[np.ufunc, tuple[Ufunc, ...]]" = {}


class Elementwise(Builtin, abstract=True):
    """An operator whose kernel evaluates the same expression at every element."""

    casts_into_out = True

    def signature(self, *dtypes: DType) -> tuple[DType, ...]:
        """The dtypes that the operands are cast to, then that of the result."""
        raise NotImplementedError(f"{self.name} has no dtype rule")

    def expression(self, dtype: DType, *operands: Expression) -> Expression:
        raise NotImplementedError(f"{self.name} has no expression")

    # NumPy's loop may give other bits for a scalar operand than for an array of equal values.
    favours_scalars: ClassVar[bool] = False

    def infer(self, *inputs: Spec) -> Spec:
        shape = broadcast_shapes(self.name, *(x.shape for x in inputs))
        return Spec(shape, self.signature(*(x.dtype for x in inputs))[-1])

    def result_layout(self, *inputs: TensorLayout) -> TensorLayout:
        layout = elementwise_layout(inputs, self.signature(*[x.dtype for x in inputs])[-1])
        return super().result_layout(*inputs) if layout is None else layout  # `infer` will raise

    def is_contiguous(self, *inputs: Value) -> bool:
        return all(x.is_contiguous or len(x.spec.shape) <= 1 for x in inputs)

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        """The result's derivative by each input. Any that are left off the end are zero."""
        raise TypeError(f"{self.name} has no gradient. Use mg.stop_gradient")

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        # The derivatives are computed in the result's dtype, since a narrow or unsigned input could
        # overflow in its own.
        widened = [converted(x, result.dtype, copy=False) if len(inputs) > 1 else x for x in inputs]
        return [upstream * partial for partial in self.partials(result, *widened)]

    def fits(self, result: Lengths, out: Lengths) -> bool:
        return broadcasts_to(result, out)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        *dtypes, result_dtype = self.signature(*[x.dtype for x in inputs])
        operands = list(map(cast, inputs, dtypes))
        for position in range(1, len(inputs)) if self.favours_scalars else ():
            layout = inputs[position].layout
            if not (layout.ndim == 0 or layout.size == 1 < result.layout.size):
                operands[position] = Apply(
                    Primitive.SPREAD, (operands[position],), dtypes[position]
                )
        return [Map(result, self.expression(result_dtype, *operands))]


class Ufunc(Elementwise, abstract=True):
    """An elementwise operator that one result of a ufunc defines, and whose loops compute it."""

    ufunc: ClassVar[np.ufunc]
    position = 0  # among the ufunc's results
    gives_scalars = True

    def __init_subclass__(cls, *, abstract: bool = False) -> None:
        super().__init_subclass__(abstract=abstract)
        if not abstract and isinstance(cls.ufunc, np.ufunc):
            earlier = BY_RESULT.get(cls.ufunc, ())
            if cls.position == len(earlier):
                BY_RESULT[cls.ufunc] = *earlier, cls()
            if cls.ufunc.nout == 1:
                (UFUNCS[cls.ufunc],) = BY_RESULT[cls.ufunc]

    def coerce(self, *operands: ArrayLike) -> Iterable[Tensor]:
        # Unlike `type`, `__class__` takes a symbolic length for an int.
        values = [x if x.__class__ in WEAK_TYPES else as_tensor(x) for x in operands]
        kinds: list[Any] = [x.dtype if isinstance(x, Tensor) else x.__class__ for x in values]
        return [
            x if isinstance(x, Tensor) else self.scalar(x, dtype)
            for x, dtype in zip(values, resolve_dtypes(self.name, self.ufunc, *kinds), strict=False)
        ]

    def scalar(self, value: complex, dtype: DType) -> Tensor:
        return from_python(value, dtype)

    def signature(self, *dtypes: DType) -> tuple[DType, ...]:
        loop = resolve_dtypes(self.name, self.ufunc, *dtypes)
        return *loop[: len(dtypes)], loop[len(dtypes) + self.position]

    def result_dtypes(self, *dtypes: DType) -> tuple[DType, ...]:
        return resolve_dtypes(self.name, self.ufunc, *dtypes)[len(dtypes) :]

    @property
    def is_loud(self) -> bool:
        """Whether a call that is made now may warn or raise for some values."""
        return self.may_raise

    def runs_on_gpu(self, *dtypes: DType) -> bool:
        return True

    def expression(self, dtype: DType, *operands: Expression) -> Expression:
        if self.ufunc.nout == 1:
            return Apply(self.ufunc, operands, dtype)
        results = self.result_dtypes(*(x.dtype for x in operands))
        return Apply(Call(self.ufunc, results, self.position), operands, dtype)


class Comparison(Ufunc, abstract=True):
    """A comparison also takes a Python integer that the other operand's dtype cannot hold."""

    def scalar(self, value: complex, dtype: DType) -> Tensor:
        try:
            return super().scalar(value, dtype)
        except OverflowError:
            if dtype.kind not in "iu":
                raise
            # An integer outside the dtype's range compares as an infinity would.
            return super().scalar(math.inf if value.real > 0 else -math.inf, np.dtype(np.float64))


@lru_cache(maxsize=4096, typed=True)
def resolve_dtypes(name: str, ufunc: np.ufunc, *kinds: DType | type) -> tuple[DType, ...]:
    refuse_bfloat16(name, *kinds)
    dtypes = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))
    # NumPy compares two Python integers as objects.
    return tuple(np.dtype(np.int64) if dtype.hasobject else dtype for dtype in dtypes)


def refuse_bfloat16(name: str, *kinds: DType | type) -> None:
    if any(getattr(kind, "kind", None) == "V" for kind in kinds):
        raise TypeError(f"{name}: bfloat16 is for moves and casts; use x.astype(np.float32) first")


class UnaryFunction(Protocol):
    def __call__(self, x: ArrayLike, /, *, out: ArrayLike | None = None) -> Tensor: ...


class BinaryFunction(Protocol):
    def __call__(
        self, x1: ArrayLike, x2: ArrayLike, /, *, out: ArrayLike | None = None
    ) -> Tensor: ...


def unary_function(operator: Elementwise) -> UnaryFunction:
    """The public function of an operator with one operand."""

    def function(x: ArrayLike, /, *, out: ArrayLike | None = None) -> Tensor:
        return apply(operator, x, out=out)

    return _named_after(operator, function)


def binary_function(operator: Elementwise) -> BinaryFunction:
    """The public function of an operator with two operands."""

    def function(x1: ArrayLike, x2: ArrayLike, /, *, out: ArrayLike | None = None) -> Tensor:
        return apply(operator, x1, x2, out=out)

    return _named_after(operator, function)


_Function = TypeVar("_Function")


def _named_after(operator: Elementwise, function: _Function) -> _Function:
    for attribute in ("__name__", "__qualname__"):
        setattr(function, attribute, operator.name)
    function.__module__, function.__doc__ = type(operator).__module__, type(operator).__doc__
    return function
