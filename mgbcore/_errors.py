"""The errors that NumPy has no class for, and *sites*: the source lines that errors point to."""

import linecache
import sys
from types import FrameType
from typing import TypeAlias

Site: TypeAlias = tuple[str, int] | None  # a file and a line
_MARK = "\n  at "


class TraceError(TypeError):
    """The code cannot be traced faithfully. The message says what to write instead."""

    __module__ = "mgbcore"


class StaleProgramError(Exception):
    """A length that was fixed while planning differs in this call, so it must be planned again."""


def calling_site() -> Site:
    """The innermost line on the stack that is the user's."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and _is_library(frame):
        frame = frame.f_back
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def raising_site(error: BaseException) -> Site:
    """The innermost line of the user's that an error from the library has passed through."""
    site, entry, is_ours = None, error.__traceback__, False
    while entry is not None:
        if not (is_ours := _is_library(entry.tb_frame)):
            site = entry.tb_frame.f_code.co_filename, entry.tb_lineno
        entry = entry.tb_next
    return site if is_ours else None


def _is_library(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("mgbcore.", "numpy."))


def quoted(site: tuple[str, int]) -> str:
    """The file and the line's number, and its text if the source is at hand."""
    text = linecache.getline(*site).strip()
    return f"{site[0]}:{site[1]}" + f": {text}" * bool(text)


def add_site(error: BaseException, site: Site) -> None:
    """Adds the site to the error's message, unless it has one."""
    if site is None or _MARK in str(error):
        return
    where = _MARK + quoted(site)
    if len(error.args) == 1 and str(error) == error.args[0]:
        error.args = (error.args[0] + where,)
    else:
        error.add_note(where[1:])
