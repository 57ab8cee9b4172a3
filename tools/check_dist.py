"""Installs dist/ in clean environments, with the oldest and the newest dependencies."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LARGEST_WHEEL = 10_000_000
# What the wheel holds besides the extensions.
SHIPPED = (".py", ".pyi", ".cuh", ".typed")
IN_SDIST = ("mgbcore", "tests", "asv_bench", "examples", "docs", "tools")
REPORTED = ("numpy", "scipy", "ml-dtypes", "threadpoolctl")
UV = (sys.executable, "-m", "uv")


def run(*command, cwd=ROOT):
    """Returns the command's output, which is shown only on failure."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nfailed: {' '.join(map(str, command))}")
    return done.stdout


def tracked(*folders):
    return set(run("git", "ls-files", *folders).splitlines())


def check_sdist(sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    if missing := tracked(*IN_SDIST) - names:
        sys.exit(f"{sdist.name} lacks {sorted(missing)}")
    print(f"{sdist.name}: {sdist.stat().st_size / 1e6:.1f} MB", flush=True)


def check_wheel(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if not name.endswith(("/", ".so"))}
    names = {name for name in names if ".dist-info/" not in name}
    wanted = {name for name in tracked("mgbcore") if name.endswith(SHIPPED)}
    if names != wanted:
        sys.exit(f"{wheel.name} lacks {sorted(wanted - names)}, and adds {sorted(names - wanted)}")
    size = wheel.stat().st_size
    if size >= LARGEST_WHEEL:
        sys.exit(f"{wheel.name} must be under {LARGEST_WHEEL:,} bytes; it has {size:,}")
    print(f"{wheel.name}: {size / 1e6:.1f} MB", flush=True)


def new_environment(python, folder):
    run(python, "-m", "venv", folder)
    return folder / "bin/python"


def wheel_for(python, sdist):
    """The wheel beside the sdist for this Python, built from the sdist if there is none."""
    version = run(python, "-c", "import sysconfig as s; print(s.get_config_var('SOABI'))")
    pattern = f"*-cp{version.split('-')[1]}-*.whl"
    if not any(sdist.parent.glob(pattern)):
        run(python, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", "-w", sdist.parent, sdist)
    (wheel,) = sdist.parent.glob(pattern)
    return wheel


def install_oldest_dependencies(python):
    """Where a declared minimum has no wheel for this Python, the first release that has one."""
    options = "--resolution=lowest-direct", "--only-binary=:all:", "--requirement=pyproject.toml"
    run(*UV, "pip", "install", "--python", python, *options)


def check_installation(python, wheel):
    run(python, "-m", "pip", "install", "--only-binary=:all:", wheel)
    run(python, ROOT / "tools/smoke_test.py", cwd=python.parent)
    packages = json.loads(run(*UV, "pip", "list", "--python", python, "--format=json"))
    versions = [f"{x['name']} {x['version']}" for x in packages if x["name"] in REPORTED]
    print(f"  runs on {run(python, '--version').strip()}", *versions, sep=", ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", metavar="python")
    pythons = parser.parse_args().pythons
    if unknown := [python for python in pythons if not shutil.which(python)]:
        parser.error(f"cannot find {', '.join(unknown)}")
    sdists = list(ROOT.glob("dist/*.tar.gz"))
    if len(sdists) != 1:
        parser.error(f"dist/ must hold one sdist, as `make dist` leaves; it has {len(sdists)}")
    check_sdist(sdists[0])
    for python in pythons:
        with tempfile.TemporaryDirectory() as folder:
            newest, oldest = (new_environment(python, Path(folder, x)) for x in ("new", "old"))
            wheel = wheel_for(newest, sdists[0])
            check_wheel(wheel)
            install_oldest_dependencies(oldest)
            check_installation(oldest, wheel)
            check_installation(newest, wheel)


if __name__ == "__main__":
    main()
