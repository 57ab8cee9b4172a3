"""Keeps compiled kernels from one process to the next. Any failure only costs a compilation."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 128 << 20
_SUFFIX = ".mgbkernel"
_SEAL_BYTES = hashlib.sha256().digest_size


def kept(key: bytes, make: Callable[[], bytes]) -> bytes:
    """The binary cached under `key`. On a miss, `make` builds it and it is stored."""
    folder = _private_folder()
    if folder is None:
        return make()
    path = folder / (hashlib.sha256(key).hexdigest() + _SUFFIX)
    binary = _read(path)
    if binary is None:
        binary = make()
        with suppress(OSError):
            _write(path, binary)
            _trim(folder)
    return binary


def _private_folder() -> Path | None:
    """The cache's folder, or None if it is off, unusable, or open to others planting code."""
    chosen = os.environ.get("MGBCORE_KERNEL_CACHE")
    if chosen == "":
        return None
    try:
        folder = Path(chosen) if chosen else _users_caches() / "mgbcore" / "kernels"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):  # the second is for a user who has no home
        return None
    is_shared = status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return None if is_shared else folder


def _users_caches() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def _seal(path: Path, binary: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + binary).digest()


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    seal, binary = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
    if seal != _seal(path, binary):
        return None
    with suppress(OSError):
        os.utime(path)  # which tells `_trim` that it is in use
    return binary


def _write(path: Path, binary: bytes) -> None:
    # With the suffix, a draft that a killed process leaves is trimmed like any other file.
    descriptor, name = tempfile.mkstemp(_SUFFIX, "draft", path.parent)
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(_seal(path, binary) + binary)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _trim(folder: Path) -> None:
    """Removes the files that were used longest ago. Other processes may be doing the same."""
    files = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(_SUFFIX):
                with suppress(FileNotFoundError):
                    files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    excess = sum(size for _, size, _ in files) - MOST_BYTES
    for _, size, name in sorted(files):
        if excess <= 0:
            break
        Path(name).unlink(missing_ok=True)
        excess -= size
