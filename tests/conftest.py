import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from mgbcore._ext.cpu import simd
from mgbcore.dispatch.apply import apply
from mgbcore.planner.verifier import verify
from mgbcore.runtime.link import Planned
from tests import support

# Most tests use small arrays, which would otherwise be left to NumPy and never reach a kernel.
os.environ["MGBCORE_RECORD"] = "always"

# Planning makes many small objects, and each collection that they cause would also visit all of
# PyTorch's and JAX's.
gc.set_threshold(20_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("MGBCORE_TEST_EXAMPLES", 100)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cpu", "cuda", "stand-in"],
        default="cpu",
        help="where the tests marked any_device run; the stand-in runs CUDA's kernels on the host",
    )
    parser.addoption(
        "--no-pool",
        action="store_true",
        help="give each GPU tensor an allocation of its own, whose bounds a sanitizer can see",
    )


def pytest_collection_modifyitems(config, items):
    """On another device there is nothing to learn from the CPU's own tests and levels."""

    def is_wanted(item):
        level = item.callspec.params.get("level") if hasattr(item, "callspec") else None
        is_portable = item.get_closest_marker("any_device") and level in (None, "baseline")
        return is_portable or item.path.parent.name == "cuda"

    if config.option.device != "cpu":
        items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session")
def cupy(pytestconfig, tmp_path_factory):
    """CuPy, which has a real GPU under it only with `--device cuda`."""
    if pytestconfig.option.device != "cuda":
        from tests.cuda import stand_in

        folder = os.environ.get("MGBCORE_TEST_KERNELS") or tmp_path_factory.mktemp("kernels")
        return stand_in.start(folder, compiles_for_gpus=pytestconfig.option.device == "cpu")
    import cupy

    if pytestconfig.option.no_pool:
        cupy.cuda.set_allocator(None)
    return cupy


@pytest.fixture(autouse=True, scope="session")
def chosen_device(request):
    if request.config.option.device != "cpu":
        request.getfixturevalue("cupy")
        support.DEVICE = "cuda"


@pytest.fixture(params=simd.supported_levels())
def level(request):
    """Runs a test once for each instruction-set level that this CPU has."""
    before = simd.current_level()
    simd.limit_level(request.param)
    apply.cache.clear()
    yield request.param
    simd.limit_level(before)
    apply.cache.clear()


@pytest.fixture(autouse=True, scope="session")
def every_plan_is_verified():
    """That includes each binding of a class of shapes."""

    def verified(self, *args):
        initialize(self, *args)
        if self.details is not None:  # it is None in the example that a derivation makes
            verify(*self.details())

    initialize = Planned.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Planned, "__init__", verified)
        yield
