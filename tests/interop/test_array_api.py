"""The namespace as libraries that speak the Array API standard use it."""

import einops.array_api as einops
import pytest

import mgbcore as mg
from tests.support import assert_same, ramp


def test_the_namespace_describes_itself():
    assert mg.ones(1).__array_namespace__(api_version="2025.12") is mg
    with pytest.raises(ValueError, match="the versions are"):
        mg.ones(1).__array_namespace__(api_version="2020.1")
    info = mg.__array_namespace_info__()
    assert info.devices()[0] is info.default_device() is mg.Device("cpu")
    assert info.dtypes(kind=("bool", "real floating")) == {
        name: getattr(mg, name) for name in ("bool", "float32", "float64")
    }
    assert info.default_dtypes()["real floating"] == mg.zeros(1).dtype
    assert mg.ones((1,) * info.capabilities()["max dimensions"]).size == 1


def test_questions_about_dtypes():
    x = mg.ones(1, dtype=mg.complex64)
    assert (mg.finfo(x).dtype, type(mg.finfo(x).eps), mg.iinfo(mg.int8).min) == (
        mg.float32,
        float,
        -128,
    )
    assert mg.result_type(x, 1.0, mg.int8) == mg.complex64
    assert (mg.can_cast(x, mg.complex128), mg.isdtype(x.dtype, "integral")) == (True, False)
    assert mg.broadcast_shapes((3, 1), [None], ()) == (3, None)


def test_einops_eager_and_compiled():
    def patches(x):
        x = einops.rearrange(x, "b (h p) (w q) c -> b (h w) (p q c)", p=2, q=3)
        pooled = einops.reduce(x, "b n d -> b 1 d", "max")
        return einops.pack([einops.repeat(pooled, "b 1 d -> b 2 d"), x], "b * d")[0]

    x = ramp(2, 4, 6, 3)
    for function in (patches, mg.compile(patches)):
        assert_same(function(mg.asarray(x)), patches(x))
