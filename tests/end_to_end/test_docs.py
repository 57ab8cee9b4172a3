import ast
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import mgbcore as mg

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
NAMESPACES = {"mg": mg} | {f"mg.{name}": getattr(mg, name) for name in mg._NAMESPACES}
PRIVATE = re.compile(r"mgbcore\.\w+\.|(?<![\w)`])_[a-z]")

filled = runpy.run_path(str(DOCS / "write_reference.py"))["filled"]
REFERENCE = (DOCS / "reference.md").read_text()


def missing_from(anchors):
    names = {f"{prefix}.{name}" for prefix, x in NAMESPACES.items() for name in x.__all__}
    for kind in (mg.Tensor, mg.TensorLayout, mg.Program, mg.MemoryPlan, mg.Spec):
        names |= {f"{kind.__name__}.{name}" for name in dir(kind) if not name.startswith("_")}
    return names - set(anchors)


def anchors_of(page):
    return re.findall(r"\{#([\w.]+)\}", filled(page))


def test_the_reference_has_every_public_name_once():
    anchors = anchors_of(REFERENCE)
    assert not missing_from(anchors)
    assert len(anchors) == len(set(anchors))


def test_a_name_that_the_reference_lacks_is_noticed():
    page = REFERENCE.replace("<!-- functions mgbcore.fft -->", "")
    assert missing_from(anchors_of(page)) == {f"mg.fft.{name}" for name in mg.fft.__all__}


def test_the_reference_has_no_private_name():
    assert not PRIVATE.findall(filled(REFERENCE))


@pytest.mark.parametrize("module", ["nn", "vision", "quant", "linalg", "fft", "distributed"])
def test_the_signatures_on_a_page_are_the_real_ones(module):
    blocks = re.findall(r"```text\n(.*?)```", (DOCS / f"{module}.md").read_text(), re.DOTALL)
    signatures = re.findall(r"^(\w+)(\(.*?\))$", "".join(blocks), re.DOTALL | re.MULTILINE)
    assert signatures
    for name, written in signatures:
        real = inspect.signature(getattr(getattr(mg, module), name)).parameters.values()
        bare = inspect.Signature([p.replace(annotation=p.empty) for p in real])
        pair = written, str(bare).replace(", /", "")
        ours, theirs = (ast.unparse(ast.parse(f"def {name}{x}: ...")) for x in pair)
        assert ours == theirs


def test_the_manual_builds_and_fetches_nothing(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not missing_from(re.findall(r' id="(.+?)"', (tmp_path / "reference.html").read_text()))
    assert not list(tmp_path.rglob("*.py*"))
    for page in tmp_path.glob("*.html"):
        assert not re.search(r'<(link|script|img)[^>]+"(https?:)?//', page.read_text()), page.name
