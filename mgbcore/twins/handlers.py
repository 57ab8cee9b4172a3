"""Tells whether a twin that is running would catch an exception raised now."""

import dis
import sys
from types import CodeType, FrameType
from weakref import WeakKeyDictionary

from mgbcore._ext.twins.watcher import is_twin

_guarded: WeakKeyDictionary[CodeType, list[range]] = WeakKeyDictionary()


def is_inside_try() -> bool:
    """Whether any twin on this thread's stack is in the body of a `try` or a `with`."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if code.co_exceptiontable and is_twin(code):
            if code not in _guarded:
                _guarded[code] = _guarded_offsets(code)
            if any(frame.f_lasti in offsets for offsets in _guarded[code]):
                return True
        frame = frame.f_back
    return False


def _guarded_offsets(code: CodeType) -> list[range]:
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    handlers = {range(entry.start, entry.end): entry.target for entry in entries}

    def is_users(target: int) -> bool:
        """Whether a `try` or `with` handles it. Python's own handlers clean up and re-raise."""
        if dis.opname[code.co_code[target]] == "PUSH_EXC_INFO":
            return True
        return any(is_users(outer) for offsets, outer in handlers.items() if target in offsets)

    return [offsets for offsets, target in handlers.items() if is_users(target)]
