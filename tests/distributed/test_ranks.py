"""Runs in several processes. Each launch is one test, so that parallel workers do not repeat it."""

import re
from pathlib import Path

import numpy as np

from tests.distributed.launching import on_ranks


def test_every_case_on_three_ranks():
    done = on_ranks(3, "-m", "tests.distributed.cases")
    assert done.returncode == 0, done.stdout + done.stderr
    source = Path(__file__).with_name("cases.py").read_text()
    assert done.stdout.split() == re.findall(r"^def (check_\w+)", source, re.MULTILINE)


def test_one_two_and_three_ranks_train_the_same_weights(tmp_path):
    weights = []
    for count in (1, 2, 3):
        path = tmp_path / f"{count}.npy"
        done = on_ranks(count, "examples/data_parallel.py", "--steps", "60", "--save", path)
        assert done.returncode == 0, done.stderr
        first, *_, last = map(float, re.findall(r"loss ([\d.]+)", done.stdout))
        assert last < first / 2
        weights.append(np.load(path))
    for others in weights[1:]:
        np.testing.assert_allclose(others, weights[0], rtol=0, atol=1e-12)
