"""Runs the manual's first example and one from examples/ on the installed package."""

import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import ml_dtypes
import numpy as np
import threadpoolctl

import mgbcore as mg
from mgbcore._ext.cpu import threads

ROOT = Path(__file__).resolve().parent.parent


def run_examples():
    names = {"__name__": "manual"}
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/index.md").read_text("utf-8"), re.DOTALL
    )
    exec(blocks[0], names)
    subprocess.run([sys.executable, ROOT / "examples/message_passing.py"], check=True)


def use_dependencies():
    """The examples need only NumPy."""
    x = np.random.default_rng(0).random((300, 300), np.float32)
    np.testing.assert_allclose(mg.asarray(x) @ mg.asarray(x), x @ x, rtol=1e-4)
    halved = mg.asarray(x).astype(ml_dtypes.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(halved, x.astype(ml_dtypes.bfloat16).astype(np.float32))
    with threadpoolctl.threadpool_limits(1):
        assert mg.get_num_threads() == 1


def main():
    installed = Path(sysconfig.get_path("platlib")).resolve()
    assert Path(mg.__file__).resolve().is_relative_to(installed), f"{mg.__file__} is not installed"
    # Without OpenMP the build only warns.
    assert threads.OPENMP_VERSION or sys.platform == "darwin", "built without OpenMP"
    mg.show_config()
    run_examples()
    use_dependencies()


if __name__ == "__main__":
    main()
