"""Builds and tests the package with an interpreter other than the one that runs the tool."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
# Some distributions leave out ensurepip or the headers, and the package needs the GIL.
PROBE = """
import ensurepip, os, sys, sysconfig
assert os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h"))
assert not sysconfig.get_config_var("Py_GIL_DISABLED")
print(sysconfig.get_python_version(), sys.executable, sep="\\n")
"""


class Interpreter(NamedTuple):
    version: str  # such as "3.13"
    path: Path


def find_interpreter(command: str) -> Interpreter | None:
    """What the command starts, or None if that cannot build the package."""
    if not shutil.which(command):
        return None
    # A shim of pyenv fails unless its version is the selected one.
    for variables in ({}, {"PYENV_VERSION": Path(command).name.removeprefix("python")}):
        done = subprocess.run(
            [command, "-I", "-c", PROBE], env=os.environ | variables, capture_output=True, text=True
        )
        if done.returncode == 0:
            version, path = done.stdout.splitlines()[-2:]
            return Interpreter(version, Path(path))
    return None


def run(*command: str | Path, cwd: Path = ROOT, **variables: str) -> str:
    """Returns the command's output, which is shown only on failure."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nfailed: {' '.join(map(str, command))}")
    return done.stdout


def for_tests(*names: str) -> list[str]:
    """What the `test` extra requires of pytest and its helpers, and of these other packages."""
    wanted = {"hypothesis", "pytest", "pytest-xdist", *names}
    extra = PYPROJECT["project"]["optional-dependencies"]["test"]
    return [line for line in extra if re.split(r"[^\w-]", line)[0] in wanted]


def for_building() -> list[str]:
    return PYPROJECT["build-system"]["requires"] + PYPROJECT["project"]["dependencies"]


def is_current(folder: Path, contents: Sequence[str]) -> bool:
    """Whether an installation of just these contents has been finished in the folder."""
    stamp = folder / "installed.txt"
    return stamp.exists() and stamp.read_text().splitlines() == list(contents)


def finish_installation(folder: Path, contents: Sequence[str]) -> None:
    (folder / "installed.txt").write_text("\n".join(contents))


def run_setup(python: str | Path, folder: Path, *arguments: str, **variables: str) -> None:
    """Any command of setup.py first runs Cython, whose output goes into the folder."""
    variables["MGBCORE_CYTHON_DIR"] = str(folder.relative_to(ROOT) / "cython")
    run(python, "setup.py", "--quiet", *arguments, cwd=ROOT, **variables)


def build(python: Path, folder: Path, **variables: str) -> Path:
    """Brings the build in this folder up to date, and returns the folder that has the package."""
    library = folder / "lib"
    # setuptools never removes a module, and an old one could hide one that has replaced it.
    for module in list(library.rglob("*.py")):
        module.unlink()
    for extension in list(library.rglob("*.so")):
        name = extension.name.partition(".")[0]
        if not (ROOT / extension.relative_to(library)).with_name(f"{name}.pyx").exists():
            extension.unlink()
    places = f"--build-lib={library}", f"--build-temp={folder / 'temp'}"
    run_setup(python, folder, "build", *places, **variables)
    return library


def run_tests(python: Path, arguments: Sequence[str], library: Path | None = None) -> int:
    """Returns pytest's status. The package comes from `library`, or else is the installed one.

    A copy of the tests runs, since pytest would import the checkout's package from beside them.
    """
    variables = os.environ | {"PYTHONPATH": str(library or "")}
    with tempfile.TemporaryDirectory() as folder:
        for name in ("tests", "asv_bench"):
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, Path(folder, name), ignore=ignored)
        shutil.copy(ROOT / "pyproject.toml", folder)
        command = python, "-m", "pytest", "--numprocesses=2", "--dist=worksteal", *arguments
        return subprocess.run(command, cwd=folder, env=variables).returncode
