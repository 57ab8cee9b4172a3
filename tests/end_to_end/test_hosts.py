"""Inside the real packages that run data pipelines."""

import numpy as np
import pytest

import mgbcore as mg
from tests.support import assert_same, ramp


@mg.compile
def planes(images):
    return images[..., ::-1, :].swapaxes(-1, -3).astype(np.float32, order="C") / 255


def image(number):
    """Large enough for a team of threads."""
    return np.random.default_rng(number).integers(0, 256, (400, 400, 3), np.uint8)


class Images:
    def __len__(self):
        return 8

    def __getitem__(self, number):
        return image(number)


def collate_into_shared_memory(images):
    import torch

    batch = torch.empty(len(images), 3, 400, 400).share_memory_()
    with mg.num_threads(2):
        for row, pixels in zip(batch, images, strict=True):
            planes(pixels, out=row)
    return batch


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_dataloader_workers_after_the_parent_has_run_a_team(start_method):
    torch = pytest.importorskip("torch")
    with mg.num_threads(2):
        planes(image(0))
    loader = torch.utils.data.DataLoader(
        Images(),
        batch_size=2,
        num_workers=2,
        collate_fn=collate_into_shared_memory,
        multiprocessing_context=start_method,
        timeout=120,
    )
    want = planes.__wrapped__(np.stack([image(number) for number in range(8)]))
    assert_same(torch.cat(list(loader)), want)


def test_a_pinned_batch_on_a_machine_with_a_gpu():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch pins memory only with a GPU")
    batch = torch.empty(3, 400, 400, pin_memory=True)
    assert planes(image(0), out=batch) is batch
    assert_same(batch.cuda().cpu(), planes.__wrapped__(image(0)))


@pytest.fixture(params=["threads", "processes"])
def dask_scheduler(request):
    if request.param == "threads":
        yield "threads"
        return
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", scheduler_port=0, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:Port .* is already in use")
def test_dask_map_blocks(dask_scheduler):
    dask_array = pytest.importorskip("dask.array")
    x, offset = ramp(1000, 300, dtype="f4"), 2

    def centre(block):
        return np.sqrt(block + offset) - block.max(1, keepdims=True)

    blocks = dask_array.from_array(x, (300, -1)).map_blocks(mg.compile(centre))
    assert_same(blocks.compute(scheduler=dask_scheduler), centre(x))


def test_memory_mapped_files(tmp_path):
    np.save(tmp_path / "in.npy", image(0))
    source = np.load(tmp_path / "in.npy", mmap_mode="r")
    target = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", np.float32, (3, 400, 400))
    assert mg.asarray(source)._address == source.ctypes.data
    planes(source, out=target)
    target.flush()
    assert_same(np.load(tmp_path / "out.npy"), planes.__wrapped__(image(0)))
    with pytest.raises(ValueError, match="read-only"):
        mg.copyto(source, 0)
