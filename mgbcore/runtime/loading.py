"""`load`: the program in a file that `Program.save` wrote."""

import os

from mgbcore.runtime.program import Program, restored
from mgbcore.saving.archive import Archive, open_file
from mgbcore.saving.document import check_version

_LONGEST_REASON = 600


def load(path: str | os.PathLike[str], /) -> Program:
    """Reads a saved program, and runs no code from the file.

    A file that is damaged, inconsistent, over the limits or too new raises `ValueError`.
    """
    with open_file(path) as file:
        try:
            archive = Archive(file)
            document = archive.document()
            check_version(document)
            return restored(document, archive.constants(document["constant_bytes"]), [])
        except MemoryError:
            raise
        # Parsers and shape rules refuse bad input with errors of many classes.
        except Exception as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            reason = reason[:_LONGEST_REASON] or type(error).__name__
            raise ValueError(f"cannot load {os.fspath(path)!r}: {reason}") from error
