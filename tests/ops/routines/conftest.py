import os

import numpy as np
import pytest

SEEDS = int(os.environ.get("MGBCORE_TEST_EXAMPLES", 100)) * 3 // 10


@pytest.fixture
def rngs():
    """A case takes milliseconds in each of several modes, so there are fewer than is usual."""
    return map(np.random.default_rng, range(SEEDS))
