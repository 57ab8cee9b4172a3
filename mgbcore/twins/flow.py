"""Analyses a function's bytecode for the rewriter: its control flow, stack and live locals."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType

from bytecode import Bytecode, Instr, Label
from bytecode.instr import TryBegin, TryEnd

# Python 3.13 fuses these pairs and 3.14 borrows references, but the hooks count references.
_SPLIT = {
    "LOAD_FAST_BORROW": ("LOAD_FAST",),
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_READS = ("LOAD_FAST", "LOAD_FAST_CHECK")
# Like jumps, these leave no result on the stack, and may lie between an operator's operands.
_PUSH_NOTHING = ("NOP", "NOT_TAKEN", "POP_TOP")
# Code that uses one of these may read any of its locals without naming it.
_INSPECTS_LOCALS = {"locals", "vars", "eval", "exec", "breakpoint", "_getframe", "currentframe"}


@dataclass(eq=False, slots=True)
class Entry:
    """One instruction and what is known there. A set of locals is a bit mask."""

    instruction: Instr
    before: list[Label | TryBegin | TryEnd]  # the markers between it and the previous one
    successors: "list[Entry]" = field(default_factory=list)
    handler: "Entry | None" = None
    handler_depth: int = 0
    # The stack's depth, and which of its positions hold the null of a call without `self`.
    depth: int = -1
    nulls: frozenset[int] = frozenset()
    live: int = 0  # the locals that this instruction or a later one may read
    assigned: int = -1  # the locals that are sure to have a value
    abandoned: int = 0  # the locals that were live one instruction earlier, and are not now
    has_local_on_left: bool = False  # it is an operator whose left operand may come from a local

    @property
    def is_guarded(self) -> bool:
        """Whether an `except`, a `finally` or a `with` would see an exception raised here."""
        handler = self.handler
        while handler is not None and handler.instruction.name != "PUSH_EXC_INFO":
            handler = handler.handler  # Python's own handlers only clean up and raise again
        return handler is not None


def analyse(bytecode: Bytecode, code: CodeType) -> tuple[list[Entry], list[TryEnd]]:
    """The function's instructions in order, and the markers that follow the last."""
    entries, trailing = _linked(bytecode)
    if sys.version_info < (3, 13):
        _find_nulls(entries)
    bits = _droppable_locals(entries, code)
    _find_assigned(entries, bits, code)
    _find_live(entries, bits)
    for entry in entries:
        if entry.instruction.name in _READS and _bit(entry, bits):
            _mark_operators_on(entry)
    return entries, trailing


def names_in(locals_set: int, code: CodeType) -> Iterator[str]:
    return (name for bit, name in enumerate(code.co_varnames) if locals_set >> bit & 1)


def _linked(bytecode: Bytecode) -> tuple[list[Entry], list[TryEnd]]:
    entries: list[Entry] = []
    markers: list[Label | TryBegin | TryEnd] = []
    for item in bytecode:
        if isinstance(item, Label | TryBegin | TryEnd):
            markers.append(item)
        elif isinstance(item, Instr):
            for instruction in _simplified(item):
                entries.append(Entry(instruction, markers))
                markers = []
    labelled = {id(marker): entry for entry in entries for marker in entry.before}
    block = None
    for position, entry in enumerate(entries):
        for marker in entry.before:
            if not isinstance(marker, Label):
                block = marker if isinstance(marker, TryBegin) else None
        if block is not None:
            entry.handler = labelled[id(block.target)]
            entry.handler_depth = int(block.stack_depth) + block.push_lasti + 1
        if not entry.instruction.is_final():
            entry.successors += entries[position + 1 : position + 2]
        if entry.instruction.has_jump():
            entry.successors.append(labelled[id(entry.instruction.arg)])
    return entries, [marker for marker in markers if isinstance(marker, TryEnd)]


def _simplified(instruction: Instr) -> list[Instr]:
    if instruction.name == "PRECALL":
        return []  # the rewriter puts one before each call
    names = _SPLIT.get(instruction.name)
    if names is None:
        return [instruction]
    arguments = instruction.arg if isinstance(instruction.arg, tuple) else (instruction.arg,)
    pairs = zip(names, arguments, strict=True)
    return [Instr(name, argument, location=instruction.location) for name, argument in pairs]


def _find_nulls(entries: list[Entry]) -> None:
    """Finds the nulls, since before Python 3.13 a callee lies above a null but below a `self`."""
    pending = [(entries[0], 0, frozenset[int]())]
    while pending:
        entry, depth, nulls = pending.pop()
        if entry.depth >= 0:
            continue
        entry.depth, entry.nulls = depth, nulls
        if entry.handler is not None:
            kept = frozenset(position for position in nulls if position < entry.handler_depth - 1)
            pending.append((entry.handler, entry.handler_depth, kept))
        for number, successor in enumerate(reversed(entry.successors)):
            jumps = number == 0 and entry.instruction.has_jump()
            pending.append((successor, *_stack_after(entry, jumps=jumps)))


def _stack_after(entry: Entry, *, jumps: bool) -> tuple[int, frozenset[int]]:
    instruction = entry.instruction
    name, argument = instruction.name, instruction.arg
    if name == "RETURN_GENERATOR":
        return entry.depth + 1, entry.nulls  # the first `send` pushes one value
    if name == "CALL" and isinstance(argument, int):
        depth = entry.depth - argument - 1
    else:
        depth = entry.depth + instruction.stack_effect(jump=jumps)
    if name in ("CALL", "CALL_FUNCTION_EX"):
        return depth, entry.nulls - {depth - 1}
    if name == "PUSH_NULL":
        return depth, entry.nulls | {depth - 1}
    has_flag = name != "LOAD_CONST" and isinstance(argument, tuple) and argument[0] is True
    if name == "LOAD_METHOD" or has_flag:
        return depth, entry.nulls | {depth - 2}
    return depth, entry.nulls


def _droppable_locals(entries: list[Entry], code: CodeType) -> dict[object, int]:
    """The bit of each local whose every read shows in the bytecode."""
    if not _INSPECTS_LOCALS.isdisjoint(code.co_names):
        return {}
    read, hidden = set(), {*code.co_cellvars, *code.co_freevars}
    for entry in entries:
        name, argument = entry.instruction.name, entry.instruction.arg
        if name in _READS and isinstance(argument, str):
            read.add(argument)
        elif name == "LOAD_FAST_AND_CLEAR" and isinstance(argument, str):
            hidden.add(argument)
        elif name == "LOAD_CONST" and isinstance(argument, str):
            # numexpr and pandas look up the names in a string among their caller's locals.
            hidden.update(_names_in_expression(argument))
    droppable = read - hidden
    return {name: 1 << bit for bit, name in enumerate(code.co_varnames) if name in droppable}


def _names_in_expression(text: str) -> list[str]:
    """The identifiers in a string, unless it is prose: two adjacent words that are not keywords."""
    is_prose = re.search(r"\w +\w", re.sub(r"\b(and|or|not|in|if|else)\b", "&", text))
    return [] if is_prose else re.findall(r"[^\W\d]\w*", text)


def _bit(entry: Entry, bits: dict[object, int]) -> int:
    argument = entry.instruction.arg
    is_local = "_FAST" in entry.instruction.name and isinstance(argument, str)
    return bits.get(argument, 0) if is_local else 0


def _mark_operators_on(read: Entry) -> None:
    """Follows a local's value on the stack, and marks the operators that have it on their left."""
    pending, seen = [(successor, 0) for successor in read.successors], set()
    while pending:
        entry, items_above = pending.pop()
        if entry in seen:
            continue
        seen.add(entry)
        instruction = entry.instruction
        entry.has_local_on_left |= instruction.name == "BINARY_OP" and items_above == 1
        pushes_nothing = instruction.has_jump() or instruction.name in _PUSH_NOTHING
        for number, successor in enumerate(reversed(entry.successors)):
            depth, _ = _stack_after(entry, jumps=number == 0 and instruction.has_jump())
            now_above = items_above + depth - entry.depth
            if now_above > 0 or (now_above == 0 and pushes_nothing):
                pending.append((successor, now_above))


def _find_assigned(entries: list[Entry], bits: dict[object, int], code: CodeType) -> None:
    entries[0].assigned = (1 << code.co_argcount + code.co_kwonlyargcount) - 1
    pending = [entries[0]]
    while pending:
        entry = pending.pop()
        bit, deletes = _bit(entry, bits), entry.instruction.name == "DELETE_FAST"
        after = entry.assigned & ~bit if deletes else entry.assigned | bit
        edges = [(successor, after) for successor in entry.successors]
        if entry.handler is not None:
            edges.append((entry.handler, entry.assigned & after))
        for successor, assigned in edges:
            if successor.assigned & assigned != successor.assigned:
                successor.assigned &= assigned
                pending.append(successor)


def _find_live(entries: list[Entry], bits: dict[object, int]) -> None:
    backwards = [(x, _bit(x, bits), x.instruction.name in _READS) for x in reversed(entries)]
    has_changed = bool(bits)
    while has_changed:
        has_changed = False
        for entry, bit, reads in backwards:
            live = 0
            for successor in entry.successors:
                live |= successor.live
            live = live | bit if reads else live & ~bit
            if entry.handler is not None:
                live |= entry.handler.live
            if live != entry.live:
                entry.live, has_changed = live, True
    for entry in entries:
        for successor in entry.successors:
            successor.abandoned |= entry.live & ~successor.live
