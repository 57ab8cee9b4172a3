"""These tests run on a GPU with `--device cuda`, and otherwise on the stand-in for one."""

import sys

import pytest

from tests import support

collect_ignore_glob = [] if sys.platform == "linux" else ["*"]


def pytest_configure(config):
    """The test modules import CuPy as they are collected."""
    if sys.platform == "linux" and config.option.device != "cuda":
        from tests.cuda import stand_in

        stand_in.install()


@pytest.fixture(autouse=True)
def on_cuda(cupy, monkeypatch):
    monkeypatch.setattr(support, "DEVICE", "cuda")
    yield
    # NVRTC's verdict on the kernels that the test has built.
    getattr(cupy.cuda.nvrtc, "finish", lambda: None)()


@pytest.fixture
def real_gpu(pytestconfig):
    if pytestconfig.option.device != "cuda":
        pytest.skip("needs a GPU")


@pytest.fixture
def stand_in(pytestconfig):
    if pytestconfig.option.device == "cuda":
        pytest.skip("needs the stand-in's record")
    from tests.cuda import simulated_cuda

    simulated_cuda.log.clear()
    return simulated_cuda
