"""Cross-compiles the package for aarch64 on Debian, and runs pytest's arguments under QEMU.

Everything is kept in build/aarch64, so that a later run compiles only what has changed.
"""

import shlex
import shutil
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from environments import (
    ROOT,
    build,
    finish_installation,
    for_building,
    for_tests,
    is_current,
    run,
    run_setup,
    run_tests,
)

FOLDER = ROOT / "build/aarch64"
SYSTEM = FOLDER / "system"
PYTHON = SYSTEM / "usr/bin/emulated-python"
TOOLS = {
    "apt-get": "apt",
    "qemu-aarch64": "qemu-user",
    "aarch64-linux-gnu-gcc": "gcc-aarch64-linux-gnu",
}
DEBIAN_PACKAGES = ["python3-minimal", "libpython3-dev", "libgomp1", "libstdc++6"]
# It has NEON but no SVE, whose emulation is far slower.
CPU = "neoverse-n1"


def unpack_debian_packages() -> None:
    """apt gets a state of its own, so that this needs no root and leaves the host as it is."""
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder)
        for name in ("lists", "archives"):
            (state / name / "partial").mkdir(parents=True)
        (state / "status").touch()
        settings = {
            "APT::Architecture": "arm64",
            "APT::Architectures": "arm64",
            "Dir::Cache": state,
            "Dir::State::lists": state / "lists",
            "Dir::State::status": state / "status",
            "Debug::NoLocking": "true",
        }
        apt = ["apt-get", *(f"--option={name}={value}" for name, value in settings.items())]
        run(*apt, "update")
        run(*apt, "install", "-y", "--download-only", "--no-install-recommends", *DEBIAN_PACKAGES)
        for package in state.glob("archives/*.deb"):
            run("dpkg-deb", "--extract", package, SYSTEM)


def write_launcher() -> None:
    """Python takes the launcher for `sys.executable`, so its subprocesses are emulated too."""
    emulator = ["qemu-aarch64", "-cpu", CPU, "-L", SYSTEM, "-0", PYTHON, SYSTEM / "usr/bin/python3"]
    PYTHON.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, emulator))} -s "$@"\n')
    PYTHON.chmod(0o755)


def install_wheels(requirements: list[str]) -> None:
    """The host's pip does it, which is many times as fast as an emulated one."""
    version = run(PYTHON, "-c", "import sysconfig; print(sysconfig.get_python_version())").strip()
    glibc = run(PYTHON, "-c", "import platform; print(platform.libc_ver()[1])")
    minors = range(17, int(glibc.split(".")[1]) + 1)
    options = [f"--platform=manylinux_2_{minor}_aarch64" for minor in reversed(minors)]
    options += ["--platform=manylinux2014_aarch64", f"--python-version={version}"]
    options += ["--only-binary=:all:", f"--target={SYSTEM / 'usr/lib/python3/dist-packages'}"]
    run(sys.executable, "-m", "pip", "install", *options, *requirements)


def main() -> int:
    if missing := [package for tool, package in TOOLS.items() if not shutil.which(tool)]:
        sys.exit(f"this needs Debian's packages {', '.join(missing)}")
    # Cython runs on the host, and what it writes suits only the host's versions of these.
    pinned = [f"{name}=={metadata.version(name)}" for name in ("Cython", "numpy")]
    requirements = for_building() + for_tests("pillow") + pinned
    contents = [str(PYTHON), *DEBIAN_PACKAGES, *requirements]
    if not is_current(FOLDER, contents):
        shutil.rmtree(FOLDER, ignore_errors=True)
        SYSTEM.mkdir(parents=True)
        unpack_debian_packages()
        write_launcher()
        install_wheels(requirements)
        finish_installation(FOLDER, contents)
    run_setup(sys.executable, FOLDER, "--version")
    # Debian's Python names the cross compiler already, and its pyconfig.h includes one from here.
    library = build(PYTHON, FOLDER, CPPFLAGS=shlex.join(["-idirafter", f"{SYSTEM}/usr/include"]))
    return run_tests(PYTHON, sys.argv[1:], library)


if __name__ == "__main__":
    sys.exit(main())
