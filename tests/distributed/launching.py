import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def on_ranks(count, *arguments):
    """Runs Python on this host. An exception on one rank ends them all."""
    launcher = Path(sys.executable).with_name("mpiexec")
    command = [launcher, "-n", str(count), sys.executable, "-m", "mpi4py", *arguments]
    settings = {"MGBCORE_RECORD": "auto", "OMP_NUM_THREADS": "1", "MPIEXEC_TIMEOUT": "100"}
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | settings, capture_output=True, text=True, timeout=120
    )
