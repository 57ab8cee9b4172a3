import runpy
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_table_lists_what_the_registries_hold():
    current = runpy.run_path(str(DOCS / "write_numpy_table.py"))["current_page"]()
    is_current = (DOCS / "numpy.md").read_text() == current
    assert is_current, "docs/numpy.md is stale; run `python docs/write_numpy_table.py`"
