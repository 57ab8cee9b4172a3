"""Runs tests on the last of the interpreters that works and is not of the tool's own version.

Its environment and build are kept in build/, so that a later run compiles only what has changed.
"""

import argparse
import shutil
import sys
import sysconfig

from environments import (
    ROOT,
    build,
    find_interpreter,
    finish_installation,
    for_building,
    for_tests,
    is_current,
    run,
    run_tests,
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pythons", nargs="*", required=True, metavar="python")
    parser.add_argument("--tests", nargs="+", required=True, metavar="path")
    options = parser.parse_args()
    own = sysconfig.get_python_version()
    found = map(find_interpreter, reversed(options.pythons))
    other = next((x for x in found if x is not None and x.version != own), None)
    if other is None:
        print(
            f"Only Python {own} is tested: no other version that runs, and has headers and "
            f"ensurepip, is among PYTHONS ({' '.join(options.pythons)})."
        )
        return 0
    print(f"Testing on Python {other.version} too, with {other.path}", flush=True)
    folder = ROOT / f"build/python{other.version}"
    python, requirements = folder / "venv/bin/python", for_building() + for_tests()
    contents = [str(other.path.resolve()), *requirements]
    if not is_current(folder, contents):
        shutil.rmtree(folder, ignore_errors=True)
        run(other.path, "-m", "venv", folder / "venv")
        run(python, "-m", "pip", "install", *requirements)
        finish_installation(folder, contents)
    # Optimising takes most of a build's time, and these tests spend little in the kernels.
    return run_tests(python, options.tests, build(python, folder, MGBCORE_CFLAGS="-O0"))


if __name__ == "__main__":
    sys.exit(main())
