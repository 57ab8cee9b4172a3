"""Draws the comparison with the peers."""

import statistics

import matplotlib as mpl
from matplotlib.figure import Figure

TITLE = "The fastest peer's time over mgbcore's: above 1, mgbcore wins. Means are geometric."
ROW_INCHES = 0.19
# The chart has its own white ground, so that a dark page does not hide its text.
WIN, LOSS, INK, GRID = "#2a6fbb", "#d9581e", "#24292f", "#e3e6ea"
STYLE = {
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "text.color": INK,
    "xtick.color": INK,
    "ytick.color": INK,
    "svg.fonttype": "none",  # outlines of the letters would be most of the file
    "svg.hashsalt": "peers",  # equal ratios give an equal file
}


def _rows(groups):
    """A group also takes a row for its heading and a blank one."""
    return sum(len(cases) + 2 for cases in groups.values())


def _in_columns(ratios):
    """Whole groups, in order, in two columns as even as can be."""
    groups = list(ratios.items())
    splits = ((dict(groups[:cut]), dict(groups[cut:])) for cut in range(1, len(groups) + 1))
    return min(splits, key=lambda columns: max(map(_rows, columns)))


def _draw_group(axes, row, group, cases):
    mean = statistics.geometric_mean(cases.values())
    left_of_bars = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
    axes.text(-0.02, row, f"{group}: mean {mean:.2f}", weight="bold", size=10, **left_of_bars)
    for y, (name, ratio) in enumerate(sorted(cases.items(), key=lambda x: -x[1]), row + 1):
        colour, side, gap = (WIN, "left", 1.05) if ratio >= 1 else (LOSS, "right", 1 / 1.05)
        axes.barh(y, ratio - 1, 0.7, left=1, color=colour, linewidth=0)
        axes.text(-0.02, y, name, **left_of_bars)
        axes.text(ratio * gap, y, f"{ratio:.2f}", color=colour, size=8, ha=side, va="center")


def _draw_column(axes, groups, rows, limits):
    axes.set_xscale("log")
    base = 2 if limits[1] / limits[0] < 200 else 4  # the labels must not touch
    ticks = [float(base) ** power for power in range(-8, 9)]
    axes.set_xticks(ticks, [f"{tick:g}" if tick >= 1 else f"1/{1 / tick:g}" for tick in ticks])
    axes.set(xlim=limits, ylim=(rows - 1.2, -0.8), yticks=[], axisbelow=True, frame_on=False)
    axes.minorticks_off()
    axes.tick_params(length=0, labeltop=True)
    axes.grid(axis="x", color=GRID)
    axes.axvline(1, color=INK, linewidth=1)
    row = 0
    for group, cases in groups.items():
        _draw_group(axes, row, group, cases)
        row += _rows({group: cases})


def draw(ratios, path):
    """`ratios` has, by group and case, the fastest peer's time over mgbcore's."""
    columns = _in_columns(ratios)
    rows = max(map(_rows, columns))
    values = [ratio for cases in ratios.values() for ratio in cases.values()]
    low, high = min(*values, 0.5), max(*values, 2)
    room = (high / low) ** 0.2  # for the labels
    limits = low / room, high * room
    with mpl.rc_context(STYLE):
        figure = Figure((9.5, 0.8 + ROW_INCHES * rows), facecolor="white", layout="constrained")
        figure.get_layout_engine().set(w_pad=0.12, h_pad=0.1)
        figure.suptitle(TITLE, size=11)
        for axes, groups in zip(figure.subplots(1, len(columns)), columns, strict=True):
            _draw_column(axes, groups, rows, limits)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
