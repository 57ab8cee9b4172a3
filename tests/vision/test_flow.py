import tracemalloc

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import mgbcore as mg
from mgbcore.vision import optical_flow
from tests.support import any_device, needs_openmp, strided, tensor

SIZE = 90, 123  # neither side is a whole number of blocks
MARGIN = 32


def scene(size=SIZE, seed=0):
    """Detail at several scales, with room to move."""
    noise = np.random.default_rng(seed).normal(size=np.add(size, 2 * MARGIN))
    texture = sum(ndimage.gaussian_filter(noise, blur) * blur for blur in (1, 2, 4))
    return np.clip(128 + 40 * texture / texture.std(), 0, 255)


def points(rows, columns):
    """As x + iy, from the middle of the frame."""
    return np.add.outer(1j * (rows - SIZE[0] / 2), columns - SIZE[1] / 2)


def frame(shift=0, turn=1, seed=0):
    """The scene, after each point z has moved to z * turn + shift."""
    origin = (points(*map(np.arange, SIZE)) - shift) / turn
    places = [origin.imag + SIZE[0] / 2 + MARGIN, origin.real + SIZE[1] / 2 + MARGIN]
    return ndimage.map_coordinates(scene(seed=seed), places)


def video(*frames):
    return np.clip(np.rint(frames), 0, 255).astype(np.uint8)[None, ..., None]


def in_pixels(frames, precision=1):
    return optical_flow(tensor(frames), precision).numpy() @ [1 / 32, 1j / 32]


def noise(shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@any_device
@pytest.mark.parametrize("precision", range(3))
@pytest.mark.parametrize(
    ("shift", "turn", "bound"),
    [
        (6, 1, 0.2),
        (-5j, 1, 0.2),
        (-8 + 7j, 1, 0.2),
        (0.4 - 0.7j, 1, 0.2),
        (0, np.exp(0.08j), 0.5),
        (1, 1.07, 0.5),
    ],
    ids=["right", "up", "diagonal", "subpixel", "rotation", "zoom"],
)
def test_known_motions(shift, turn, bound, precision):
    middles = points(*(np.arange(0, side, 4) + 1.5 for side in SIZE))
    found = in_pixels(video(frame(), frame(shift, turn)), precision)[0, 0]
    error = abs(found - (middles * (turn - 1) + shift))
    assert np.quantile(error, 0.8) < bound


@any_device
def test_a_change_of_light_is_no_motion():
    found = in_pixels(video(frame(), frame(3 - 2j) * 0.6 + 70))
    assert np.quantile(abs(found - (3 - 2j)), 0.9) < 0.2


@any_device
def test_an_object_keeps_its_place_in_the_first_frame():
    first, second, thing = frame(), frame(), frame(seed=1)[:40, :48]
    first[24:64, 32:80], second[28:68, 37:85] = thing, thing
    is_moving = abs(in_pixels(video(first, second))[0, 0] - (5 + 4j)) < 1
    assert is_moving[7:15, 9:19].all()
    assert is_moving.sum() < 12 * 14


def test_each_precision_beats_the_next_on_a_real_stereo_pair():
    left, right, disparity = data.stereo_motorcycle()
    truth = disparity[2::4, 2::4]
    found = [in_pixels(np.stack([left, right])[None], p)[0, 0, :, :-1] for p in range(3)]
    errors = [abs(x + truth)[np.isfinite(truth)] for x in found]
    medians, outliers = np.median(errors, axis=1), np.mean(np.greater(errors, 3), axis=1)
    assert medians[0] < medians[1] < medians[2] < 1
    assert outliers[0] < outliers[1] < outliers[2] < 0.23


@any_device
def test_still_and_flat_frames_do_not_move():
    assert not in_pixels(video(frame(), frame())).any()
    assert not in_pixels(video(*(np.full(SIZE, level) for level in (0, 0, 255, 77)))).any()


@any_device
def test_each_pair_of_a_batch_gets_the_bits_that_it_would_alone():
    frames = np.concatenate([video(*(frame(t * t * step) for t in range(3))) for step in (1, -2j)])
    found = in_pixels(frames)
    medians = np.median(found.real, (2, 3)) + 1j * np.median(found.imag, (2, 3))
    np.testing.assert_allclose(medians, [[1, 3], [-2j, -6j]], atol=0.1)
    np.testing.assert_array_equal(found[1, 1], in_pixels(frames[1:, 1:])[0, 0])


@any_device
@pytest.mark.parametrize("channel", range(3))
def test_each_colour_counts_and_alpha_does_not(channel):
    frames = noise((1, 2, *SIZE, 4))
    frames[..., :3] = video(frame(), frame(2j)) * (np.arange(3) == channel)
    found = in_pixels(frames)
    assert np.median(abs(found - 2j)) < 0.1
    np.testing.assert_array_equal(found, in_pixels(frames[..., :3]))


@any_device
def test_the_layout_changes_no_bit():
    rng, frames = np.random.default_rng(0), noise((2, 2, 30, 41, 3))
    want = in_pixels(frames)
    for _ in range(4):
        view = strided(rng, frames.shape, np.uint8)
        view[...] = frames
        np.testing.assert_array_equal(in_pixels(view), want)


@needs_openmp
def test_the_thread_count_changes_no_bit():
    frames, results = noise((1, 2, 500, 741, 3)), []
    for count in (1, 3):
        with mg.num_threads(count):
            results.append(in_pixels(frames))
    np.testing.assert_array_equal(*results)


@any_device
@pytest.mark.parametrize(
    ("shape", "wanted"),
    [
        ((1, 2, 1, 1, 1), (1, 1, 1, 1, 2)),
        ((2, 3, 3, 5, 4), (2, 2, 1, 2, 2)),
        ((1, 2, 1, 70, 3), (1, 1, 1, 18, 2)),
        ((2, 1, 8, 9, 3), (2, 0, 2, 3, 2)),
        ((0, 3, 8, 9, 3), (0, 2, 2, 3, 2)),
    ],
)
def test_small_and_empty_videos(shape, wanted):
    frames = tensor(noise(shape))
    found = optical_flow(frames)
    assert (found.shape, found.dtype, found.device) == (wanted, np.int16, frames.device)
    assert found.layout.is_contiguous


def test_a_motion_beyond_int16_saturates():
    strip = mg.vision.resize(scene((0, 400))[:8].astype(np.float32), (8, 24_000), "cubic").numpy()
    first, second = strip[:, :-1100], strip[:, 1100:]
    found = optical_flow(video(first, second, first), 2).numpy()
    assert np.median(found[0, ..., 0], axis=(1, 2)).tolist() == [-32768, 32767]


@any_device
def test_compiled_traced_and_saved(tmp_path):
    def speeds(frames, precision=2):
        return abs(optical_flow(255 - frames[:, ::-1], precision)[..., 0]) + 1

    frames, compiled = tensor(noise((2, 3, 30, 41, 3))), mg.compile(speeds, strict=True)
    for precision in (0, 2):
        np.testing.assert_array_equal(compiled(frames, precision), speeds(frames, precision))
    spec = mg.Spec((None,) * 5, np.uint8, frames.device)
    mg.trace(speeds, spec).compile().save(tmp_path / "flow.mgb")
    program = mg.load(tmp_path / "flow.mgb")
    for part in (frames, frames[:1, :, :17, :, :1], frames[:, :1]):
        np.testing.assert_array_equal(program(part), speeds(part), strict=True)
    with pytest.raises(ValueError, match="1, 3 or 4 channels"):
        program(frames[..., :2])


def test_a_video_takes_the_memory_of_one_pair_and_its_plan_counts_that():
    def peak_bytes(frames):
        optical_flow(frames[:1, :2])
        mg.empty_cache()
        tracemalloc.start()
        try:
            return -optical_flow(frames).nbytes + tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    frames = noise((2, 3, 500, 741, 3))
    with mg.num_threads(1):
        one, all_four = peak_bytes(frames[:1, :2]), peak_bytes(frames)
    planned = mg.compile(optical_flow).plan(frames).workspace_bytes
    assert planned / 3 < all_four < min(1.1 * one, planned)
    with pytest.raises(MemoryError, match="optical_flow"):
        mg.compile(optical_flow, memory_limit=one)(frames)


@pytest.mark.parametrize(
    ("shape", "dtype", "precision", "error", "message"),
    [
        ((1, 2, 8, 8, 3), "f4", 1, TypeError, "frames must be uint8, got float32"),
        ((2, 8, 8, 3), "u1", 1, ValueError, r"frames must be \(N, T, H, W, C\).*\(2, 8, 8, 3\)"),
        ((1, 2, 8, 8, 2), "u1", 1, ValueError, r".*1, 3 or 4 channels.*\(1, 2, 8, 8, 2\)"),
        ((1, 0, 8, 8, 3), "u1", 1, ValueError, "a video needs at least one frame"),
        ((1, 2, 0, 8, 3), "u1", 1, ValueError, ".*sides from 1"),
        ((1, 2, 1, 2**20 + 1, 1), "u1", 0, ValueError, ".*sides from 1 to 1,048,576"),
        ((1, 2, 2**20 + 1, 1, 1), "u1", 2, ValueError, ".*sides from 1 to 1,048,576"),
        ((1, 2, 8, 8, 3), "u1", 3, ValueError, "precision must be 0 .*got 3"),
        ((0, 2, 8, 8, 3), "u1", -1, ValueError, "precision must be 0 .*got -1"),
        ((1, 2, 8, 8, 3), "u1", 1.0, TypeError, "precision must be an integer, got 1.0"),
    ],
)
def test_bad_arguments(shape, dtype, precision, error, message):
    for function in (optical_flow, mg.compile(optical_flow)):
        with pytest.raises(error, match=f"optical_flow: {message}"):
            function(np.zeros(shape, dtype), precision)
