"""Whole pipelines in plain NumPy run unchanged."""

import numpy as np
import pytest

import mgbcore as mg
from asv_bench.benchmarks.everyday import PIPELINES
from tests.support import any_device, assert_like_numpy, assert_same

WITH_FLOAT_SUMS = {"audio_frames", "impute_features"}


def assert_close(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


@any_device
@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_gives_what_numpy_does(name):
    make, function = PIPELINES[name]
    compare = assert_close if name in WITH_FLOAT_SUMS else assert_same
    assert_like_numpy(function, *make(1), compare=compare)


@pytest.mark.parametrize("name", ["collate", "random_crops"])
def test_a_loop_fills_the_rows_of_its_batch_in_place(name):
    make, function = PIPELINES[name]
    assert mg.compile(function).plan(*make(4)).arena_bytes < 1024
