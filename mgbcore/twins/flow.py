"""What the rewriter must know about a function's bytecode before it changes any of it."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType

from bytecode import Bytecode, Instr, Label
from bytecode.instr import TryBegin, TryEnd

# Later versions join these pairs, and borrow references. The hooks count references.
_SPLIT = {
    "LOAD_FAST_BORROW": ("LOAD_FAST",),
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_READS = ("LOAD_FAST", "LOAD_FAST_CHECK")
# Code that uses one of these may read any of its locals without naming it.
_INSPECTS_LOCALS = {"locals", "vars", "eval", "exec", "breakpoint", "_getframe", "currentframe"}


@dataclass(eq=False, slots=True)
class Place:
    """One instruction of a function. A set of locals is an integer with a bit for each."""

    instruction: Instr
    before: list[Label | TryBegin | TryEnd]  # the markers between it and the previous one
    successors: "list[Place]" = field(default_factory=list)
    handler: "Place | None" = None
    handler_depth: int = 0
    # The depth of the stack, and the positions in it that are empty for lack of a `self`.
    depth: int = -1
    nulls: frozenset[int] = frozenset()
    live: int = 0  # the locals that this instruction or a later one may read
    bound: int = -1  # the locals that are sure to have a value
    abandoned: int = 0  # the locals that were live one instruction earlier, and are not now

    @property
    def is_guarded(self) -> bool:
        """Whether an `except`, a `finally` or a `with` would see an exception raised here."""
        handler = self.handler
        while handler is not None and handler.instruction.name != "PUSH_EXC_INFO":
            handler = handler.handler  # one that only tidies up, and raises again
        return handler is not None


def analyse(bytecode: Bytecode, code: CodeType) -> tuple[list[Place], list[TryEnd]]:
    """The function's instructions in order, and the markers that follow the last."""
    places, trailing = _linked(bytecode)
    if sys.version_info < (3, 13):
        _find_nulls(places)
    bits = _droppable_locals(places, code)
    _find_bound(places, bits, code)
    _find_live(places, bits)
    return places, trailing


def names_in(locals_set: int, code: CodeType) -> Iterator[str]:
    return (name for bit, name in enumerate(code.co_varnames) if locals_set >> bit & 1)


def _linked(bytecode: Bytecode) -> tuple[list[Place], list[TryEnd]]:
    places: list[Place] = []
    markers: list[Label | TryBegin | TryEnd] = []
    for item in bytecode:
        if isinstance(item, Label | TryBegin | TryEnd):
            markers.append(item)
        elif isinstance(item, Instr):
            for instruction in _simplified(item):
                places.append(Place(instruction, markers))
                markers = []
    labelled = {id(marker): place for place in places for marker in place.before}
    block = None
    for position, place in enumerate(places):
        for marker in place.before:
            if not isinstance(marker, Label):
                block = marker if isinstance(marker, TryBegin) else None
        if block is not None:
            place.handler = labelled[id(block.target)]
            place.handler_depth = int(block.stack_depth) + block.push_lasti + 1
        if not place.instruction.is_final():
            place.successors += places[position + 1 : position + 2]
        if place.instruction.has_jump():
            place.successors.append(labelled[id(place.instruction.arg)])
    return places, [marker for marker in markers if isinstance(marker, TryEnd)]


def _simplified(instruction: Instr) -> list[Instr]:
    if instruction.name == "PRECALL":
        return []  # the rewriter puts one before each call
    names = _SPLIT.get(instruction.name)
    if names is None:
        return [instruction]
    arguments = instruction.arg if isinstance(instruction.arg, tuple) else (instruction.arg,)
    pairs = zip(names, arguments, strict=True)
    return [Instr(name, argument, location=instruction.location) for name, argument in pairs]


def _find_nulls(places: list[Place]) -> None:
    """Before Python 3.13 a callee lies above its null, but below a `self` in the null's place."""
    pending = [(places[0], 0, frozenset[int]())]
    while pending:
        place, depth, nulls = pending.pop()
        if place.depth >= 0:
            continue
        place.depth, place.nulls = depth, nulls
        if place.handler is not None:
            kept = frozenset(position for position in nulls if position < place.handler_depth - 1)
            pending.append((place.handler, place.handler_depth, kept))
        for number, successor in enumerate(reversed(place.successors)):
            jumps = number == 0 and place.instruction.has_jump()
            pending.append((successor, *_stack_after(place, jumps=jumps)))


def _stack_after(place: Place, *, jumps: bool) -> tuple[int, frozenset[int]]:
    instruction = place.instruction
    name, argument = instruction.name, instruction.arg
    if name == "RETURN_GENERATOR":
        return place.depth + 1, place.nulls  # what the first `send` leaves
    if name == "CALL" and isinstance(argument, int):
        depth = place.depth - argument - 1
    else:
        depth = place.depth + instruction.stack_effect(jump=jumps)
    if name in ("CALL", "CALL_FUNCTION_EX"):
        return depth, place.nulls - {depth - 1}
    if name == "PUSH_NULL":
        return depth, place.nulls | {depth - 1}
    has_flag = name != "LOAD_CONST" and isinstance(argument, tuple) and argument[0] is True
    if name == "LOAD_METHOD" or has_flag:
        return depth, place.nulls | {depth - 2}
    return depth, place.nulls


def _droppable_locals(places: list[Place], code: CodeType) -> dict[object, int]:
    """The bit of each local whose every read shows in the bytecode."""
    if not _INSPECTS_LOCALS.isdisjoint(code.co_names):
        return {}
    read, hidden = set(), {*code.co_cellvars, *code.co_freevars}
    for place in places:
        name, argument = place.instruction.name, place.instruction.arg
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
    """None for prose, which has two words side by side that are not keywords."""
    is_prose = re.search(r"\w +\w", re.sub(r"\b(and|or|not|in|if|else)\b", "&", text))
    return [] if is_prose else re.findall(r"[^\W\d]\w*", text)


def _bit(place: Place, bits: dict[object, int]) -> int:
    argument = place.instruction.arg
    is_local = "_FAST" in place.instruction.name and isinstance(argument, str)
    return bits.get(argument, 0) if is_local else 0


def _find_bound(places: list[Place], bits: dict[object, int], code: CodeType) -> None:
    places[0].bound = (1 << code.co_argcount + code.co_kwonlyargcount) - 1
    pending = [places[0]]
    while pending:
        place = pending.pop()
        bit = _bit(place, bits)
        after = place.bound & ~bit if place.instruction.name == "DELETE_FAST" else place.bound | bit
        edges = [(successor, after) for successor in place.successors]
        if place.handler is not None:
            edges.append((place.handler, place.bound & after))
        for successor, bound in edges:
            if successor.bound & bound != successor.bound:
                successor.bound &= bound
                pending.append(successor)


def _find_live(places: list[Place], bits: dict[object, int]) -> None:
    own = [(place, _bit(place, bits), place.instruction.name in _READS) for place in places[::-1]]
    has_changed = bool(bits)
    while has_changed:
        has_changed = False
        for place, bit, reads in own:
            live = 0
            for successor in place.successors:
                live |= successor.live
            live = live | bit if reads else live & ~bit
            if place.handler is not None:
                live |= place.handler.live
            if live != place.live:
                place.live, has_changed = live, True
    for place in places:
        for successor in place.successors:
            successor.abandoned |= place.live & ~successor.live
