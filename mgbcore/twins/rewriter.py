"""Rewrites a code object as its twin.

Calls still happen in the function's own frame and every instruction keeps its source position, so
`super()`, `locals()`, `stacklevel` and tracebacks are as they were.
"""

import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, TypeAlias

from bytecode import Bytecode, Instr

from mgbcore._ext.twins import hooks
from mgbcore._ext.twins.watcher import OPERATORS, TWIN_MARK
from mgbcore.twins.flow import Entry, analyse, names_in

# An instruction's name, and its argument if it has one.
_Operations: TypeAlias = list[tuple[Any, ...]]

_EXTRA_STACK = 4
_NULL_IS_BELOW_CALLEE = sys.version_info < (3, 13)
_UNARY = {"UNARY_NEGATIVE": "neg", "UNARY_POSITIVE": "pos", "UNARY_INVERT": "invert"}
# In the order of the numbers that BINARY_OP takes. The in-place forms follow, in the same order.
_BINARY = (
    "add", "and", "floordiv", "lshift", "matmul", "mul", "mod", "or", "pow", "rshift", "sub",
    "truediv", "xor",
)  # fmt: skip
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")
_CONSUME_ITERABLES = {"GET_ITER", "UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND", "SET_UPDATE"}
# The interpreter expects each of these right where it is, so nothing may be put before one.
_FIXED = {"END_FOR", "POP_TOP", "POP_ITER", "NOT_TAKEN", "RESUME"}


def twin_of(code: CodeType) -> CodeType:
    """The code's twin. The code must not use `await` or `yield from`, which evade the hooks."""
    # From Python 3.12 a comprehension's variable is a local, which may have the name of a free
    # variable. `bytecode` tells variables apart by name, and would then mistake one for another.
    distinct = code.replace(co_freevars=tuple(f".free {name}" for name in code.co_freevars))
    bytecode = Bytecode.from_code(distinct, conserve_exception_block_stackdepth=True)
    entries, trailing = analyse(bytecode, code)
    bytecode.clear()
    bytecode.extend([*_rewritten(entries, code), *trailing])
    bytecode.argnames = list(code.co_varnames)  # which keeps the order of `locals()`
    twin = bytecode.to_code(
        stacksize=code.co_stacksize + _EXTRA_STACK, compute_exception_stack_depths=False
    )
    return twin.replace(co_consts=(*twin.co_consts, TWIN_MARK), co_freevars=code.co_freevars)


def _rewritten(entries: list[Entry], code: CodeType) -> Iterator[Any]:
    abandoned, keywords = 0, list[tuple[Any, ...]]()
    for entry in entries:
        yield from entry.before
        instruction = entry.instruction
        operations: _Operations = []
        abandoned |= entry.abandoned
        if instruction.name not in _FIXED:
            for name in names_in(abandoned & entry.assigned & ~entry.live, code):
                operations += [("LOAD_FAST", name), *_hook(hooks.abandon, 1), ("STORE_FAST", name)]
            abandoned = 0
            if not entry.is_guarded and any(x.is_guarded for x in entry.successors):
                operations += [("LOAD_CONST", None), *_hook(hooks.enter_try, 1), ("POP_TOP",)]
        if instruction.name == "KW_NAMES":
            keywords = [_unchanged(instruction)]  # it must come right before the call it belongs to
        elif instruction.name == "CALL":
            operations += [*_callee_hook(entry), *keywords, *_call(instruction.arg)]
            keywords = []
        else:
            operations += _replacement(entry)
        for operation in operations:
            yield Instr(*operation, location=instruction.location)


def _replacement(entry: Entry) -> _Operations:
    instruction = entry.instruction
    name, argument = instruction.name, instruction.arg
    if name == "BINARY_OP" and isinstance(argument, int) and argument < 2 * len(_BINARY):
        is_in_place, number = divmod(argument, len(_BINARY))
        hook = hooks.binary_of_local if entry.has_local_on_left else hooks.binary
        return _hook(hook, 2, OPERATORS["i" * is_in_place + _BINARY[number]])
    if name in ("BINARY_SUBSCR", "BINARY_OP"):
        return _hook(hooks.get_item, 2)
    if name == "STORE_SUBSCR":
        return [*_hook(hooks.set_item, 3), ("POP_TOP",)]
    if name == "DELETE_SUBSCR":
        return [*_hook(hooks.delete_item, 2), ("POP_TOP",)]
    if name == "BINARY_SLICE":
        return [("BUILD_SLICE", 2), *_hook(hooks.get_item, 2)]
    if name == "STORE_SLICE":
        return [("BUILD_SLICE", 2), *_hook(hooks.set_item, 3), ("POP_TOP",)]
    if name == "COMPARE_OP" and isinstance(argument, int):
        gives_bool, number = divmod(argument, 16)
        compared = _hook(hooks.compare, 2, OPERATORS[_COMPARISONS[number]])
        return [*compared, ("TO_BOOL",)] if gives_bool else compared
    if getattr(argument, "name", None) == "INTRINSIC_UNARY_POSITIVE" and name != "LOAD_CONST":
        name = "UNARY_POSITIVE"
    if name in _UNARY:
        return _hook(hooks.unary, 1, OPERATORS[_UNARY[name]])
    if name == "STORE_ATTR":
        return [*_hook(hooks.set_attribute, 2, argument), ("POP_TOP",)]
    if name in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
        return _attribute(name, argument)
    if name in _CONSUME_ITERABLES:
        return [*_hook(hooks.iterable, 1), _unchanged(instruction)]
    if name in ("BEFORE_WITH", "LOAD_SPECIAL"):
        return [*_hook(hooks.context_manager, 1), _unchanged(instruction)]
    if name == "CALL_KW" and isinstance(argument, int):
        return [*_hook_at(argument + 3, hooks.callee), _unchanged(instruction)]
    if name == "CALL_FUNCTION_EX":
        keywords = 1 if sys.version_info >= (3, 14) or argument == 1 else 0
        return [
            *_hook_at(keywords + 1, hooks.iterable),
            *_hook_at(keywords + (2 if _NULL_IS_BELOW_CALLEE else 3), hooks.callee),
            _unchanged(instruction),
        ]
    return [_unchanged(instruction)]


def _attribute(name: str, argument: Any) -> _Operations:
    """A method is loaded bound, with a null beside it, so that every callee is one object."""
    is_method = name == "LOAD_METHOD" or (isinstance(argument, tuple) and argument[0])
    if name == "LOAD_SUPER_ATTR":
        loaded: _Operations = [(name, (False, *argument[1:]))]
    else:
        loaded = _hook(hooks.attribute, 1, argument[1] if isinstance(argument, tuple) else argument)
    if not is_method:
        return loaded
    return [*loaded, ("PUSH_NULL",), *[("SWAP", 2)] * _NULL_IS_BELOW_CALLEE]


def _callee_hook(entry: Entry) -> _Operations:
    count = entry.instruction.arg
    assert isinstance(count, int)
    is_above_null = _NULL_IS_BELOW_CALLEE and entry.depth - count - 2 in entry.nulls
    return _hook_at(count + (1 if is_above_null else 2), hooks.callee)


def _hook_at(depth: int, hook: Callable[..., Any]) -> _Operations:
    """Replaces the item at this depth of the stack with the hook's answer for it."""
    exchange = [("SWAP", depth)] * (depth > 1)
    return [*exchange, *_hook(hook, 1), *exchange]


def _hook(hook: Callable[..., Any], count: int, *constants: object) -> _Operations:
    """Replaces the top `count` items with the hook's result. The deepest goes after the others.

    The first argument is passed as `self`, since such a call is the same in every Python version.
    """
    loads = [("LOAD_CONST", constant) for constant in constants]
    return [("LOAD_CONST", hook), ("SWAP", count + 1), *loads, *_call(count + len(constants) - 1)]


def _call(count: Any) -> _Operations:
    return [("PRECALL", count)] * (sys.version_info < (3, 12)) + [("CALL", count)]


def _unchanged(instruction: Instr) -> tuple[Any, ...]:
    return instruction.name, instruction.arg
