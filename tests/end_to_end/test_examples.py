import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io.wavfile
import skimage.data
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image
from safetensors.numpy import save_file

from asv_bench import in_torch
from examples import resnet18

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in PAGES if "```python" in page.read_text()]


def run_image_batch(*arguments):
    command = [sys.executable, ROOT / "examples/image_batch.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_image_batch_on_the_bundled_photographs():
    done = run_image_batch()
    assert "equals NumPy's" in done.stdout, done.stderr
    assert "1 step, arena 0 B" in done.stdout


def test_unchanged_functions_of_scikit_image():
    command = [sys.executable, ROOT / "examples/scikit_image.py"]
    environment = os.environ | {"MGBCORE_RECORD": "auto"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert re.search(r"rgb2hsv .* the same bits", done.stdout)
    assert "rescale_intensity: 1 program" in done.stdout


def test_image_batch_on_a_folder(tmp_path):
    assert "no photographs" in run_image_batch(tmp_path).stderr
    Image.fromarray(np.zeros((30, 50), np.uint8)).save(tmp_path / "grey.PNG")
    (tmp_path / "notes.txt").write_text("not a photograph")
    (tmp_path / "._grey.PNG").write_bytes(b"what macOS leaves beside a file")
    done = run_image_batch(tmp_path)
    assert done.stdout.startswith("1 photographs")
    assert "Skipping ._grey.PNG" in done.stderr


def test_nearest_neighbours():
    command = [sys.executable, ROOT / "examples/nearest_neighbours.py", "--points", "10000"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "equal NumPy's" in done.stdout, done.stderr
    assert float(re.search(r"Peak memory ([\d.]+) MB", done.stdout)[1]) < 20


def test_log_mel(tmp_path):
    samples = np.random.default_rng(0).integers(-9000, 9000, (44_100 * 3, 2), np.int16)
    scipy.io.wavfile.write(tmp_path / "stereo.wav", 44_100, samples)
    for arguments in ([], [tmp_path / "stereo.wav"]):
        command = [sys.executable, ROOT / "examples/log_mel.py", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert "agree within" in done.stdout, done.stderr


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


@pytest.fixture(scope="module")
def weights():
    try:
        return resnet18.load_weights()
    except LocalEntryNotFoundError:
        pytest.skip("the Hugging Face hub cannot be reached")


@pytest.mark.parametrize("format", ["nchw", "nhwc"])
def test_resnet18_gives_the_logits_of_pytorch(weights, format):
    photos = np.stack([skimage.data.chelsea(), skimage.data.coffee()[50:350, 75:526]])
    x = torch.from_numpy(photos).permute(0, 3, 1, 2).float()
    x = torch.nn.functional.interpolate(x, (235, 353), mode="bicubic")[..., 5:229, 64:288]
    x = (x / 255 - torch.from_numpy(resnet18.MEAN)) / torch.from_numpy(resnet18.STD)
    want = in_torch.resnet18({name: torch.tensor(w) for name, w in weights.items()}, x)
    logits = resnet18.classifier(weights, format)(photos)
    np.testing.assert_allclose(logits, want.numpy(), 0, 1e-3, strict=True)
    assert logits.argmax(1).tolist() == [285, 967]  # Egyptian cat, espresso


@pytest.mark.parametrize("batch", [1, 8])
def test_resnet18_stays_channels_last_in_a_tight_arena(weights, batch):
    plan = resnet18.classifier(weights, "nhwc").plan(np.zeros((batch, 256, 256, 3), np.uint8))
    assert plan.arena_bytes <= 1.01 * plan.lower_bound_bytes
    assert not [step for step in plan.steps if step.kernel == "copy"]
    images = [x.layout for x in plan.buffers if x.layout.ndim == 4 and x.role != "input"]
    assert all(layout.dimshuffle((0, 2, 3, 1)).is_contiguous for layout in images)


def test_resnet18_from_a_folder(weights, tmp_path):
    save_file(weights, tmp_path / "model.safetensors")
    command = [sys.executable, ROOT / "examples/resnet18.py", "--weights", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split()[1:2] == ["285"], done.stderr
