import os

import pytest
from hypothesis import HealthCheck, settings

from mgbcore._ext import simd
from mgbcore.ops.apply import apply
from mgbcore.planner.planning import allocate
from mgbcore.planner.verifier import verify
from mgbcore.runtime import planned

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("MGBCORE_TEST_EXAMPLES", 100)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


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
    def verified(schedule):
        allocation = allocate(schedule)
        verify(schedule, allocation)
        return allocation

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planned, "allocate", verified)
        yield
