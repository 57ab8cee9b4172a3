"""What needs no second rank. MPI is never started in pytest's own process, which forks."""

import re
import subprocess
import sys

import numpy as np
import pytest

import mgbcore as mg
from mgbcore.distributed import transport
from mgbcore.distributed.collectives import AllGather, AllReduce, Reduce
from tests.distributed.launching import ROOT

WITHOUT_MPI4PY = """
import sys
import mgbcore as mg
assert "mgbcore.distributed" not in sys.modules
all_reduce = mg.distributed.all_reduce
assert "mpi4py" not in sys.modules
sys.modules["mpi4py"] = None
all_reduce(1.0)
"""


def test_mpi4py_is_needed_only_by_a_call_whose_error_says_what_to_install():
    command = [sys.executable, "-c", WITHOUT_MPI4PY]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert re.search(r"\nImportError: .*pip install 'mgbcore\[distributed\]'", done.stderr)


@pytest.mark.parametrize("shape", [(1 << 33,), (3, 1 << 31), (1 << 16, 7, 1 << 13)])
def test_no_round_of_a_huge_array_is_large(shape):
    x = np.broadcast_to(np.int8(0), shape)
    sizes = [x[key].size for key in transport._slabs(x, 3)]
    assert sum(sizes) == x.size
    assert transport.ROUND_BYTES / 2 < 3 * max(sizes) <= transport.ROUND_BYTES


@pytest.mark.parametrize(
    ("collective", "message"),
    [
        (AllReduce(2), "op must be"),
        (AllReduce(0, op="sum"), "do not belong together"),
        (AllReduce(2, op="sum", axis=0), "do not belong together"),
        (Reduce(2, op="sum", root=0), "do not belong together"),
        (AllGather(2, axis=1), "axis 1 is out of bounds"),
    ],
)
def test_the_parameters_that_a_file_could_hold_are_checked(collective, message):
    with pytest.raises(ValueError, match=message):
        mg.trace(collective, np.ones(4))
