import numpy as np
import pytest
from hypothesis import given

from mgbcore._ext.placement.lifetimes import Lifetimes
from mgbcore._ext.placement.skyline import pack_skyline
from mgbcore.planner import place, placement
from tests.support import rngs

INT64 = np.iinfo(np.int64)


def checked_place(starts, ends, sizes, alignment=1, effort="fast"):
    result = place(starts, ends, sizes, alignment=alignment, effort=effort)
    starts, ends, offsets = np.array(starts), np.array(ends), np.array(result.offsets)
    sizes = -(-np.array(sizes) // alignment) * alignment * (starts < ends)
    tops = offsets + sizes
    together = np.maximum.outer(starts, starts) < np.minimum.outer(ends, ends)
    sharing = np.maximum.outer(offsets, offsets) < np.minimum.outer(tops, tops)
    assert not np.triu(together & sharing, 1).any()
    assert offsets.min() >= 0
    assert not (offsets % alignment).any()
    assert result.size == tops.max()
    assert result.lower_bound == max(sizes[(starts <= t) & (t < ends)].sum() for t in starts)
    return result


def perfect_packing(rng, count, side=64):
    """Cuts a square into pieces, so the lower bound can be met."""
    pieces = [(0, side, side)]
    while len(pieces) < count:
        index = rng.integers(len(pieces))
        start, end, size = pieces[index]
        if rng.random() < 0.5 and end - start > 1:
            cut = rng.integers(start + 1, end)
            pieces[index : index + 1] = (start, cut, size), (cut, end, size)
        elif size > 1:
            cut = rng.integers(1, size)
            pieces[index : index + 1] = (start, end, cut), (start, end, size - cut)
    return rng.permutation(pieces).T


@pytest.fixture
def with_gaps(monkeypatch):
    """Perfect packings that the greedy placers do not find."""
    cases = [perfect_packing(np.random.default_rng(seed), 40) for seed in range(100)]
    with monkeypatch.context() as patch:
        patch.setitem(placement.SEARCH_BUDGETS, "fast", 0)
        cases = [case for case in cases if checked_place(*case).size > 64]
    assert len(cases) >= 5
    return cases


@given(rngs)
def test_placed_buffers_never_overlap(rng):
    count = rng.integers(1, 80)
    starts = rng.integers(-20, 20, count)
    ends, sizes = starts + rng.integers(0, 12, count), rng.integers(0, 200, count)
    checked_place(starts.tolist(), ends.tolist(), sizes.tolist(), int(rng.choice([1, 3, 64])))


def test_first_fit_meets_a_bound_that_the_skyline_misses(monkeypatch):
    case = (0, 0, 1, 3, 4, 6), (5, 3, 4, 5, 8, 9), (1, 3, 4, 5, 3, 5)
    lifetimes = Lifetimes(*case, 1)
    pack_skyline(lifetimes)
    assert lifetimes.size > 10
    monkeypatch.setitem(placement.SEARCH_BUDGETS, "fast", 0)
    assert checked_place(*case) == ([9, 0, 5, 0, 5, 0], 10, 10)


def test_the_search_closes_gaps(with_gaps):
    for case in with_gaps:
        assert checked_place(*case, effort="thorough").size == 64


def test_parts_that_never_meet_are_searched_apart(with_gaps):
    cases = [case + np.array([[64 * n], [64 * n], [0]]) for n, case in enumerate(with_gaps)]
    assert checked_place(*np.hstack(cases), effort="thorough").size == 64


def test_placements_repeat(with_gaps):
    for case in with_gaps:
        assert place(*case) == place(*case.tolist())


def test_the_search_takes_sizes_up_to_the_limit(with_gaps):
    for starts, ends, sizes in with_gaps:
        checked_place(starts, ends, sizes * (INT64.max // sizes.sum()))


def test_a_long_chain_meets_the_bound():
    starts, sizes = np.arange(20_000), np.random.default_rng(0).integers(1, 1000, 20_000)
    assert place(starts, starts + 2, sizes).size == max(sizes[:-1] + sizes[1:])


def test_buffers_that_are_all_alive_are_stacked():
    starts = np.arange(20_000)
    offsets, size, lower_bound = place(starts, starts + 20_000, np.ones(20_000, np.uint8))
    assert sorted(offsets) == starts.tolist()
    assert size == lower_bound == 20_000


def test_times_may_be_any_int64():
    starts, ends = [INT64.min, INT64.min, -1, 2**62], [INT64.max, -1, 2**62, INT64.max]
    assert checked_place(starts, ends, [1, 2, 3, 4]).size == 5


def test_empty_buffers_take_no_room():
    assert place([], [], []) == ([], 0, 0)
    assert place([0, 1, 0], [2, 1, 2], [5, 100, 0], alignment=4) == ([0, 0, 0], 8, 8)


def test_sizes_must_sum_to_less_than_2_to_the_63():
    assert place([0, 1], [1, 2], [INT64.max - 1, 1]).size == INT64.max - 1
    for sizes, alignment in ([2**62, 2**62], 1), ([2**70, 0], 1), ([1, 1], 2**62):
        with pytest.raises(MemoryError, match="unable to plan"):
            place([0, 1], [1, 2], sizes, alignment=alignment)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"ends": [1, 2]}, ValueError, "equal lengths; got 1, 2 and 1"),
        ({"starts": [3]}, ValueError, r"starts\[0\] = 3 and ends\[0\] = 1"),
        ({"ends": [2**63]}, ValueError, "ends must fit in int64"),
        ({"sizes": [-1]}, ValueError, r"negative; got sizes\[0\] = -1"),
        ({"sizes": [1.0]}, TypeError, r"integers; got sizes\[0\] = 1.0"),
        ({"starts": np.zeros(1)}, TypeError, "starts must be integers"),
        ({"starts": np.zeros((1, 2), int)}, TypeError, "starts must be integers"),
        ({"ends": None}, TypeError, "ends must be a sequence of integers; got None"),
        ({"alignment": 0}, ValueError, "at least 1; got 0"),
        ({"alignment": 2.0}, TypeError, "an integer; got 2.0"),
        ({"effort": "best"}, ValueError, "'fast' or 'thorough'; got 'best'"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=f"^place: .*{message}"):
        place(**{"starts": [0], "ends": [1], "sizes": [1]} | change)
