import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in PAGES if "```python" in page.read_text()]


def run_image_batch(*arguments):
    command = [sys.executable, ROOT / "examples/image_batch.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_image_batch_on_the_bundled_photographs():
    done = run_image_batch()
    assert "equals NumPy's" in done.stdout, done.stderr
    assert "1 step, arena 0 B" in done.stdout


def test_image_batch_on_a_folder(tmp_path):
    assert "no photographs" in run_image_batch(tmp_path).stderr
    Image.fromarray(np.zeros((30, 50), np.uint8)).save(tmp_path / "grey.PNG")
    (tmp_path / "notes.txt").write_text("not a photograph")
    assert run_image_batch(tmp_path).stdout.startswith("1 photographs")


def test_message_passing(tmp_path):
    command = [sys.executable, ROOT / "examples/message_passing.py", "--svg", tmp_path / "plan.svg"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "equals NumPy's" in done.stdout, done.stderr
    assert (tmp_path / "plan.svg").read_text() == (ROOT / "docs/plan.svg").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_in_the_docs_runs(page):
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)),
        {"__name__": __name__},
    )


def test_dask_blocks():
    done = subprocess.run(
        [sys.executable, ROOT / "examples/dask_blocks.py"], capture_output=True, text=True
    )
    assert float(re.search(r"at most (\S+) from", done.stdout + done.stderr)[1]) < 1e-5
