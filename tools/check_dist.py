"""Installs and tests dist/ in clean environments, with the oldest and the newest dependencies."""

import argparse
import json
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from environments import ROOT, find_interpreter, for_tests, run, run_tests

LARGEST_WHEEL = 10_000_000
# What the wheel holds besides the extensions.
SHIPPED = (".py", ".pyi", ".cuh", ".typed")
IN_SDIST = ("mgbcore", "tests", "asv_bench", "examples", "docs", "tools")
REPORTED = ("bytecode", "numpy", "scipy", "ml-dtypes", "threadpoolctl")
UV = (sys.executable, "-m", "uv")


def tracked(*folders: str) -> set[str]:
    return set(run("git", "ls-files", *folders).splitlines())


def check_sdist(sdist: Path) -> None:
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    if missing := tracked(*IN_SDIST) - names:
        sys.exit(f"{sdist.name} lacks {sorted(missing)}")
    print(f"{sdist.name}: {sdist.stat().st_size / 1e6:.1f} MB", flush=True)


def check_wheel(wheel: Path) -> None:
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


def new_environment(python: Path, folder: Path) -> Path:
    run(python, "-m", "venv", folder)
    return folder / "bin/python"


def wheel_for(python: Path, sdist: Path) -> Path:
    """The wheel beside the sdist for this Python, built from the sdist if there is none."""
    version = run(python, "-c", "import sysconfig as s; print(s.get_config_var('SOABI'))")
    pattern = f"*-cp{version.split('-')[1]}-*.whl"
    if not any(sdist.parent.glob(pattern)):
        run(python, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", "-w", sdist.parent, sdist)
    (wheel,) = sdist.parent.glob(pattern)
    return wheel


def install_oldest_dependencies(python: Path) -> None:
    """Where a declared minimum has no wheel for this Python, the first release that has one."""
    options = "--resolution=lowest-direct", "--only-binary=:all:", "--requirement=pyproject.toml"
    run(*UV, "pip", "install", "--python", python, *options)


def check_installation(python: Path, wheel: Path, tests: list[str]) -> bool:
    """Whether the tests pass. The smoke test comes first, while nothing else is installed."""
    run(python, "-m", "pip", "install", "--only-binary=:all:", wheel)
    run(python, ROOT / "tools/smoke_test.py", cwd=python.parent)
    packages = json.loads(run(*UV, "pip", "list", "--python", python, "--format=json"))
    versions = [f"{x['name']} {x['version']}" for x in packages if x["name"] in REPORTED]
    print(f"  runs on {run(python, '--version').strip()}", *versions, sep=", ", flush=True)
    run(python, "-m", "pip", "install", *for_tests())
    return run_tests(python, tests) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pythons", nargs="+", required=True, metavar="python")
    parser.add_argument("--tests", nargs="+", required=True, metavar="path")
    options = parser.parse_args()
    found = {command: find_interpreter(command) for command in options.pythons}
    if unfit := [command for command, interpreter in found.items() if interpreter is None]:
        parser.error(f"cannot run {', '.join(unfit)} with headers and ensurepip")
    sdists = list(ROOT.glob("dist/*.tar.gz"))
    if len(sdists) != 1:
        parser.error(f"dist/ must hold one sdist, as `make dist` leaves; it has {len(sdists)}")
    check_sdist(sdists[0])
    failures = []
    for version, python in filter(None, found.values()):
        with tempfile.TemporaryDirectory() as folder:
            newest, oldest = (new_environment(python, Path(folder, x)) for x in ("new", "old"))
            wheel = wheel_for(newest, sdists[0])
            check_wheel(wheel)
            install_oldest_dependencies(oldest)
            for age, environment in (("oldest", oldest), ("newest", newest)):
                if not check_installation(environment, wheel, options.tests):
                    failures.append(f"Python {version} with the {age} dependencies")
    if failures:
        sys.exit(f"tests failed on {', and on '.join(failures)}")


if __name__ == "__main__":
    main()
