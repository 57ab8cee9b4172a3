"""The file of a saved program: an uncompressed zip of a JSON document and a block of constants.

`json` and `zipfile` are imported on first use, to keep them out of `import mgbcore`.
"""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

DOCUMENT, CONSTANTS = "program.json", "constants.bin"
MAX_DOCUMENT_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 20
_END_RECORD_BYTES, _END_SIGNATURE = 22, b"PK\x05\x06"


def write_archive(
    path: str | os.PathLike[str],
    document: object,
    blocks: Iterable[NDArray[np.uint8]],
    nbytes: int,
) -> None:
    import json
    import zipfile

    text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
    _check_document_size(len(text))
    # A member's default date is fixed, so equal programs give equal files.
    constants = zipfile.ZipInfo(CONSTANTS)
    constants.file_size = nbytes  # decides whether it needs ZIP64
    with _replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
        with archive.open(constants, "w") as member:
            for block in blocks:
                member.write(block.data)


@contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Opens a new file, which replaces the one at `path` only once it is complete."""
    _refuse_special_file(path)
    target = Path(path).resolve()
    # Unlike tempfile's, this one gets the permissions of any other new file.
    temporary = target.with_name(f".mgbcore-{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            with suppress(FileNotFoundError):
                temporary.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _refuse_special_file(path: str | os.PathLike[str]) -> None:
    """Opening a pipe may wait for ever, and replacing a device would remove it."""
    path = Path(path)
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise ValueError(f"a saved program is a regular file, which {str(path)!r} is not")


def _check_document_size(nbytes: int) -> None:
    if nbytes > MAX_DOCUMENT_BYTES:
        raise ValueError(f"a graph's JSON has at most {MAX_DOCUMENT_BYTES} bytes, got {nbytes}")


class _ChunkedFile(io.BufferedReader):
    """Caps each read, since zipfile reads the whole directory at whatever length a file claims."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _CHUNK_BYTES:
            raise ValueError(f"a directory of {size} bytes is too long for two members")
        return super().read(size)


def open_file(path: str | os.PathLike[str]) -> BinaryIO:
    _refuse_special_file(path)
    return _ChunkedFile(io.FileIO(os.fspath(path)))


class Archive:
    """Reads the members. Together they take no more memory than the file has bytes."""

    def __init__(self, file: BinaryIO) -> None:
        import zipfile

        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _END_RECORD_BYTES, 0))
        if file.read(len(_END_SIGNATURE)) != _END_SIGNATURE:
            raise ValueError("it does not end as a zip does: it is cut short, extended or not ours")
        self._zip = zipfile.ZipFile(file)
        members = self._zip.infolist()
        if DOCUMENT not in self._zip.namelist() or min(x.header_offset for x in members):
            raise ValueError(f"it is not a zip with {DOCUMENT} and nothing before its members")
        if any(x.compress_type != zipfile.ZIP_STORED for x in members):
            raise ValueError("its members must not be compressed")
        if (claimed := sum(x.file_size for x in members)) > size:
            raise ValueError(f"its members claim {claimed} bytes, in a file of {size}")

    def document(self) -> Any:
        import json

        _check_document_size(self._zip.getinfo(DOCUMENT).file_size)
        return json.loads(str(self._read(DOCUMENT).data, "utf-8"))

    def constants(self, nbytes: int) -> NDArray[np.uint8]:
        # Checked only now, since a newer version may have other members.
        if (names := self._zip.namelist()) != [DOCUMENT, CONSTANTS]:
            raise ValueError(f"its members must be {DOCUMENT} and {CONSTANTS}, got {names}")
        if (stored := self._zip.getinfo(CONSTANTS).file_size) != nbytes:
            raise ValueError(f"the graph has {nbytes!r} bytes of constants, the file {stored}")
        return self._read(CONSTANTS)

    def _read(self, name: str) -> NDArray[np.uint8]:
        """Reads a member to its end, which is when zipfile verifies the checksum."""
        content = np.empty(self._zip.getinfo(name).file_size, np.uint8)
        with self._zip.open(name) as member:
            for start in range(0, len(content), _CHUNK_BYTES):
                part = content[start : start + _CHUNK_BYTES]
                if len(chunk := member.read(len(part))) != len(part):
                    raise ValueError(f"{name} ends before its {len(content)} bytes")
                part[:] = np.frombuffer(chunk, np.uint8)
        return content
