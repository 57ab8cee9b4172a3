"""Draws a plan: its buffers over the steps, against their offsets."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from mgbcore.schedule.schedule import Role

_WIDTH, _LEFT, _RIGHT, _TOP = 760, 76, 16, 58
_ARENA_HEIGHT, _ROW_HEIGHT, _MOST_ROWS = 200, 17, 14
_CHARACTER_WIDTH = 6.6
_COLOURS = {
    Role.INPUT: "#9ecae9",
    Role.CONSTANT: "#d5d5d5",
    Role.RESULT: "#8fd18a",
    Role.TEMPORARY: "#ffbf79",
    Role.OVERWRITTEN: "#ff9d98",
    Role.WORKSPACE: "#f2dc74",
    Role.VIEW: "#a6dcd6",
    Role.DYNAMIC: "#d6a5c9",
}


class Box(NamedTuple):
    label: str
    role: Role
    lifetime: tuple[int, int]
    offset: int | None  # None outside the arena
    nbytes: int


def draw(title: str, boxes: Sequence[Box], steps: Sequence[str], arena: tuple[int, str]) -> str:
    """`arena` is its size in bytes and in words. What lies outside it gets rows below."""
    step_width = (_WIDTH - _LEFT - _RIGHT) / max(len(steps), 1)
    # An arena that is small beside the other buffers should look it.
    share = arena[0] / max(arena[0], 1, *(box.nbytes for box in boxes))
    arena_height = max(round(_ARENA_HEIGHT * share), 48) if arena[0] else 0
    parts = [_text(_LEFT, 20, title, 'font-size="13" font-weight="bold"'), *_legend(boxes)]
    if arena_height:
        parts += [
            _rectangle(_LEFT, _TOP, _WIDTH - _LEFT - _RIGHT, arena_height, "#f7f7f7", "the arena"),
            *(_axis_label(_TOP + y, label) for y, label in ((9, arena[1]), (arena_height, "0"))),
            _axis_label(_TOP + arena_height / 2, "arena"),
        ]
    top = _TOP + arena_height + 12 * bool(arena_height)
    row_ends: list[int] = []
    hidden = 0
    # The largest get the rows, since there may be thousands of constants.
    for box in sorted(boxes, key=lambda box: -box.nbytes):
        first, end = box.lifetime
        if box.offset is not None and arena_height:
            height = max(box.nbytes / arena[0] * arena_height, 1)
            y = _TOP + arena_height * (1 - box.offset / arena[0]) - height
        else:
            row = next((i for i, last in enumerate(row_ends) if last <= first), len(row_ends))
            if row >= _MOST_ROWS:
                hidden += 1
                continue
            row_ends[row : row + 1] = [end]
            y, height = top + row * _ROW_HEIGHT, _ROW_HEIGHT - 2
        x, width = _LEFT + first * step_width, max((end - first) * step_width, 1)
        parts.append(_rectangle(x, y, width, height, _COLOURS[box.role], box.label))
        fitting = [t for t in (box.label, box.label.split()[0]) if _fits(t, width) and height > 11]
        parts += [_text(x + 4, y + height / 2 + 4, label) for label in fitting[:1]]
    parts += [_axis_label(top + 12, "outside")] if row_ends else []
    bottom = top + len(row_ends) * _ROW_HEIGHT + 14
    parts += [_axis_label(bottom, "step"), *_step_labels(steps, step_width, bottom)]
    if hidden:
        bottom += 18
        parts.append(_text(_LEFT, bottom, f"and {hidden} smaller buffers outside the arena"))
    size = f'width="{_WIDTH}" height="{bottom + 10}"'
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_WIDTH} {bottom + 10}" '
        'font-family="sans-serif" font-size="11" fill="#222">',
        f'<rect {size} fill="white"/>', *parts, "</svg>\n",
    ])  # fmt: skip


def _legend(boxes: Sequence[Box]) -> Iterator[str]:
    x, roles = float(_LEFT), {box.role for box in boxes}
    for role in filter(roles.__contains__, _COLOURS):
        yield _rectangle(x, 32, 11, 11, _COLOURS[role], role) + _text(x + 15, 42, role)
        x += 26 + len(role) * _CHARACTER_WIDTH


def _step_labels(steps: Sequence[str], width: float, y: float) -> Iterator[str]:
    for number in range(0, len(steps), len(steps) // 16 + 1):
        named = f"{number} {steps[number]}"
        label = named if _fits(named, width) else str(number)
        yield _text(_LEFT + (number + 0.5) * width, y, label, 'text-anchor="middle"')


def _fits(text: str, width: float) -> bool:
    return len(text) * _CHARACTER_WIDTH + 6 <= width


def _axis_label(y: float, text: str) -> str:
    return _text(_LEFT - 8, y, text, 'text-anchor="end"')


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>'


def _rectangle(x: float, y: float, width: float, height: float, fill: str, title: str) -> str:
    return (
        f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{fill}" '
        f'stroke="#555" stroke-width="0.5"><title>{escape(title)}</title></rect>'
    )
