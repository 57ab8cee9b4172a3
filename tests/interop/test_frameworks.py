"""Exchange with PyTorch and JAX, where they are installed."""

import numpy as np
import pytest

import mgbcore as mg
from tests.support import BFLOAT16, assert_same


def test_pytorch_shares_memory_both_ways():
    torch = pytest.importorskip("torch")
    theirs = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3).T
    ours = mg.asarray(theirs)
    ours[0] = 9
    assert (ours.dtype, theirs[0].tolist()) == (BFLOAT16, [9, 9])
    assert torch.from_dlpack(ours).data_ptr() == theirs.data_ptr()
    assert torch.from_dlpack(mg.arange(3)[::-1]).tolist() == [2, 1, 0]
    doubled = mg.compile(lambda x: x * 2)(torch.ones(3))
    assert (type(doubled), doubled.tolist()) == (torch.Tensor, [2, 2, 2])


def test_jax_arrays_are_read_and_never_written():
    jnp = pytest.importorskip("jax.numpy")
    ours = mg.asarray(jnp.arange(4.0))
    assert_same(jnp.from_dlpack(ours + 1), np.arange(1, 5, dtype=np.float32))
    with pytest.raises(ValueError, match="read-only"):
        ours[0] = 1
