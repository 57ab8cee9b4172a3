"""A tensor core that runs NumPy code at the speed of memory, in one planned arena."""

# ruff: noqa: I001 (import sorting would give each of these names a line)
from importlib import import_module as _import_module
from math import e, inf, nan, pi
from typing import TYPE_CHECKING as _TYPE_CHECKING

from mgbcore import _pickled_names
from mgbcore._errors import TraceError
from mgbcore._ext.core.layout import TensorLayout, TensorShape
from mgbcore._ext.core.pool import memory_stats
from mgbcore._ext.core.tensor import Tensor
from mgbcore.backends.backend import empty_cache, synchronize
from mgbcore.backends.threads import get_num_threads, num_threads, set_num_threads
from mgbcore.dispatch.operator import Operator
from mgbcore.dispatch.spec import Spec
from mgbcore.dispatch.spec import common_shape as broadcast_shapes
from mgbcore.interop import array_api as _array_api
from mgbcore.interop.methods import bind_methods as _bind_methods
from mgbcore.kernels.device import Device
from mgbcore.ops.checks import assert_equal, check_non_finite
from mgbcore.ops.copies import ascontiguous, astype, copyto, reshape
from mgbcore.ops.creation import (
    arange, asarray, empty, empty_like, eye, from_dlpack, full, full_like, linspace, meshgrid, ones,
    ones_like, tril, triu, zeros, zeros_like,
)  # fmt: skip
from mgbcore.ops.dtypes import (
    bool, can_cast, complex64, complex128, finfo, float16, float32, float64, iinfo, int8, int16,
    int32, int64, isdtype, result_type, uint8, uint16, uint32, uint64,
)  # fmt: skip
from mgbcore.ops.elementwise.complex_parts import imag, real
from mgbcore.ops.elementwise.power import pow
from mgbcore.ops.elementwise.rounding import round
from mgbcore.ops.elementwise.selection import clip, maximum, minimum, where
from mgbcore.ops.elementwise.ufuncs import (
    abs, acos, acosh, add, asin, asinh, atan, atan2, atanh, bitwise_and, bitwise_invert,
    bitwise_left_shift, bitwise_or, bitwise_right_shift, bitwise_xor, ceil, conj, copysign, cos,
    cosh, divide, equal, exp, expm1, floor, floor_divide, greater, greater_equal, hypot, isfinite,
    isinf, isnan, less, less_equal, log, log1p, log2, log10, logaddexp, logical_and, logical_not,
    logical_or, logical_xor, multiply, negative, nextafter, not_equal, positive, reciprocal,
    remainder, sign, signbit, sin, sinh, sqrt, square, subtract, tan, tanh, trunc,
)  # fmt: skip
from mgbcore.ops.formats import from_format
from mgbcore.ops.gradients import stop_gradient
from mgbcore.ops.indexing.counting import bincount, nonzero
from mgbcore.ops.indexing.gather import take, take_along_axis
from mgbcore.ops.indexing.mesh import (
    batched_mesh_add, batched_mesh_index, batched_mesh_set, mesh_add, mesh_index, mesh_set,
)  # fmt: skip
from mgbcore.ops.indexing.subscripts import add_at, max_at, min_at
from mgbcore.ops.movement.joining import concat, split, stack, unstack
from mgbcore.ops.movement.padding import pad
from mgbcore.ops.movement.param_pack import param_pack_concat, param_pack_split
from mgbcore.ops.movement.rearranging import diag, repeat, roll, sliding_window_view, tile
from mgbcore.ops.movement.relayout import relayout_format
from mgbcore.ops.products import matmul, tensordot, vecdot
from mgbcore.ops.reductions.base import all, any, argmax, argmin, count_nonzero, max, min, sum
from mgbcore.ops.reductions.prod import cumulative_prod, prod
from mgbcore.ops.reductions.scans import cumulative_sum, diff
from mgbcore.ops.reductions.statistics import mean, std, var
from mgbcore.ops.sets import isin, unique_all, unique_counts, unique_inverse, unique_values
from mgbcore.ops.shapes import shape_of
from mgbcore.ops.sorting import argsort, searchsorted, sort, topk
from mgbcore.ops.views.axes import (
    dimshuffle, expand_dims, flip, matrix_transpose, moveaxis, permute_dims, squeeze,
)  # fmt: skip
from mgbcore.ops.views.base import broadcast_arrays, broadcast_to

if _TYPE_CHECKING:
    from mgbcore import distributed as distributed
    from mgbcore import fft as fft
    from mgbcore import graph as graph
    from mgbcore import linalg as linalg
    from mgbcore import nn as nn
    from mgbcore import planner as planner
    from mgbcore import quant as quant
    from mgbcore import vision as vision
    from mgbcore.capture.compile import compile
    from mgbcore.capture.custom_vjp import custom_vjp
    from mgbcore.capture.gradients import grad, value_and_grad, vjp
    from mgbcore.planner.plan import MemoryPlan
    from mgbcore.runtime.config import show_config
    from mgbcore.runtime.program import Program, load, trace

# The graph layer takes a quarter of the import time, so it waits until it is asked for.
_DEFERRED = {
    "MemoryPlan": "mgbcore.planner.plan",
    "compile": "mgbcore.capture.compile",
    "show_config": "mgbcore.runtime.config",
    "custom_vjp": "mgbcore.capture.custom_vjp",
    "grad": "mgbcore.capture.gradients",
    "value_and_grad": "mgbcore.capture.gradients",
    "vjp": "mgbcore.capture.gradients",
    "Program": "mgbcore.runtime.program",
    "trace": "mgbcore.runtime.program",
    "load": "mgbcore.runtime.program",
}
_NAMESPACES = ("distributed", "fft", "graph", "linalg", "nn", "planner", "quant", "vision")


def __getattr__(name: str) -> object:
    if name in _NAMESPACES:
        return _import_module(f"mgbcore.{name}")
    if name not in _DEFERRED:
        raise AttributeError(f"module 'mgbcore' has no attribute {name!r}")
    value = globals().setdefault(name, getattr(_import_module(_DEFERRED[name]), name))
    _pickled_names.publish(__name__, [name])
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_DEFERRED, *_NAMESPACES})


newaxis = None
__array_api_version__ = _array_api.VERSIONS[-1]
__array_namespace_info__ = _array_api.NamespaceInfo

__all__ = [
    "Device", "MemoryPlan", "Operator", "Program", "Spec", "Tensor", "TensorLayout", "TensorShape",
    "TraceError", "abs", "acos", "acosh", "add", "add_at", "all", "any", "arange", "argmax",
    "argmin", "argsort", "asarray", "ascontiguous", "asin", "asinh", "assert_equal", "astype",
    "atan", "atan2", "atanh", "batched_mesh_add", "batched_mesh_index", "batched_mesh_set",
    "bincount", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "bool", "broadcast_arrays", "broadcast_shapes",
    "broadcast_to", "can_cast", "ceil", "check_non_finite", "clip", "compile", "complex64",
    "complex128", "concat", "conj", "copysign", "copyto", "cos", "cosh", "count_nonzero",
    "cumulative_prod", "cumulative_sum", "custom_vjp", "diag", "diff", "dimshuffle", "divide", "e",
    "empty", "empty_cache", "empty_like", "equal", "exp", "expand_dims", "expm1", "eye", "finfo",
    "flip", "float16", "float32", "float64", "floor", "floor_divide", "from_dlpack", "from_format",
    "full", "full_like", "get_num_threads", "grad", "greater", "greater_equal", "hypot", "iinfo",
    "imag", "inf", "int8", "int16", "int32", "int64", "isdtype", "isfinite", "isin", "isinf",
    "isnan", "less", "less_equal", "linspace", "load", "log", "log1p", "log2", "log10", "logaddexp",
    "logical_and", "logical_not", "logical_or", "logical_xor", "matmul", "matrix_transpose", "max",
    "max_at", "maximum", "mean", "memory_stats", "mesh_add", "mesh_index", "mesh_set", "meshgrid",
    "min", "min_at", "minimum", "moveaxis", "multiply", "nan", "negative", "newaxis", "nextafter",
    "nonzero", "not_equal", "num_threads", "ones", "ones_like", "pad", "param_pack_concat",
    "param_pack_split", "permute_dims", "pi", "positive", "pow", "prod", "real", "reciprocal",
    "relayout_format", "remainder", "repeat", "reshape", "result_type", "roll", "round",
    "searchsorted", "set_num_threads", "shape_of", "show_config", "sign", "signbit", "sin", "sinh",
    "sliding_window_view", "sort", "split", "sqrt", "square", "squeeze", "stack", "std",
    "stop_gradient", "subtract", "sum", "synchronize", "take", "take_along_axis", "tan", "tanh",
    "tensordot", "tile", "topk", "trace", "tril", "triu", "trunc", "uint8", "uint16", "uint32",
    "uint64", "unique_all", "unique_counts", "unique_inverse", "unique_values", "unstack",
    "value_and_grad", "var", "vecdot", "vjp", "where", "zeros", "zeros_like",
]  # fmt: skip

_bind_methods()
_pickled_names.publish(__name__, __all__)
_pickled_names.open_version_1()
