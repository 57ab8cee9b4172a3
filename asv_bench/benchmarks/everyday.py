"""Preprocessing as practitioners write it, in plain NumPy. The tests run it at a small scale."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .pipelines import _Compiled
from .workloads import scaled

FULL_SCALE = 32
HANN = np.hanning(400).astype(np.float32)
LONGEST_SEQUENCE = 512
GRID = (32, 32, 16)


def _rng():
    return np.random.default_rng(0)


def _normal(*shape):
    return _rng().standard_normal(shape, np.float32)


def _photos(count, side=224):
    return _rng().integers(0, 256, (count, side, side, 3), np.uint8)


def audio_frames(waves):
    emphasised = np.hstack([waves[:, :1], waves[:, 1:] - 0.97 * waves[:, :-1]])
    padded = np.pad(emphasised, ((0, 0), (200, 200)), mode="reflect")
    frames = sliding_window_view(padded, 400, axis=1)[:, ::160] * HANN
    energy = np.log(np.maximum(np.sum(frames**2, axis=-1), 1e-10))
    return frames, energy, np.diff(energy, axis=1, prepend=energy[:, :1])


def _photos_and_kept_patches(scale):
    order = _rng().permuted(np.tile(np.arange(196), (2 * scale, 1)), axis=1)
    return [_photos(2 * scale), order[:, :49]]


def masked_patches(images, kept):
    count = len(images)
    patches = images.reshape(count, 14, 16, 14, 16, 3).swapaxes(2, 3).reshape(count, 196, -1)
    visible = np.take_along_axis(patches, kept[:, :, None], axis=1).astype(np.float32) / 255
    is_masked = np.ones((count, 196), bool, like=images)
    np.put_along_axis(is_masked, kept, False, axis=1)
    return visible, is_masked


def shifted_windows(features, shift):
    count, height, width, channels = features.shape
    shifted = np.roll(features, (-shift, -shift), axis=(1, 2))
    windows = shifted.reshape(count, height // 7, 7, width // 7, 7, channels)
    return windows.transpose(0, 1, 3, 2, 4, 5).reshape(-1, 49, channels)


def _scan(scale):
    return [_rng().integers(-1200, 3000, (4 * scale, 192, 160), np.int16)]


def reorient_volume(scan):
    upright = np.flipud(np.rot90(np.rollaxis(scan, 0, 3), axes=(0, 1)))
    tissue = np.clip(upright, -1000, 400).astype(np.float32)
    levels = (tissue - tissue.min()) / np.ptp(tissue)
    return np.pad(levels, 4, constant_values=levels[0, 0, 0])[None]


def _utterances(scale):
    return [_normal(length, 80) for length in _rng().integers(100, 800, 2 * scale)]


def collate(*utterances):
    longest = max(len(utterance) for utterance in utterances)
    batch = np.zeros((len(utterances), longest, 80), np.float32, like=utterances[0])
    is_valid = np.zeros((len(utterances), longest), bool, like=batch)
    for row, utterance in enumerate(utterances):
        batch[row, : len(utterance)] = utterance
        is_valid[row, : len(utterance)] = True
    return batch, is_valid


def _photos_and_corners(scale):
    return [_photos(2 * scale, 256), _rng().integers(0, 33, (2 * scale, 2))]


def random_crops(images, corners):
    batch = np.empty((len(images), 3, 224, 224), np.float32, like=images)
    for row, (top, left) in enumerate(corners):
        crop = images[row, top : top + 224, left : left + 224]
        batch[row] = (np.fliplr(crop) if row % 2 else crop).transpose(2, 0, 1) / np.float32(255)
    return batch


def voxelise(points):
    cells = np.floor((points[:, :3] + 2) * (np.float32(GRID) / 4)).astype(np.int64)
    is_inside = np.all((cells >= 0) & (cells < GRID), axis=1)
    voxels = np.ravel_multi_index(cells.T, GRID, mode="clip")
    counts = np.zeros(np.prod(GRID), np.float32, like=points)
    sums = np.zeros_like(counts)
    np.add.at(counts, voxels, is_inside)
    np.add.at(sums, voxels, np.where(is_inside, points[:, 3], 0))
    intensity = np.divide(sums, counts, out=np.zeros_like(sums), where=counts > 0)
    return intensity.reshape(GRID), np.argwhere(counts.reshape(GRID))


def _labelled_photos(scale):
    labels, partners = _rng().integers(0, 1000, 2 * scale), _rng().permutation(2 * scale)
    return [_photos(2 * scale), labels, partners, np.float32(0.3)]


def mixup(images, labels, partners, share):
    targets = np.eye(1000, dtype=np.float32, like=images)[labels]
    mixed = share * images + (1 - share) * images[partners]
    return mixed, share * targets + (1 - share) * targets[partners]


def _planes_and_centres(scale):
    return [_normal(2 * scale, 3, 224, 224), _rng().integers(0, 224, (2 * scale, 2))]


def cutout(images, centres):
    rows, columns = (np.abs(np.subtract.outer(c, np.arange(224))) < 28 for c in centres.T)
    is_cut = rows[:, :, None] & columns[:, None, :]
    return np.where(is_cut[:, None], 0, images)


def _label_maps(scale):
    return [_rng().choice(np.uint8([*range(21), 255]), (scale, 128, 128))]


def one_hot(labels):
    is_class = labels[:, None] == np.arange(21, dtype=np.uint8)[:, None, None]
    smoothed = np.multiply(is_class, 0.9, dtype=np.float32) + 0.1 / 21
    np.copyto(smoothed, 0, where=(labels == 255)[:, None])
    return smoothed


def _boxes(scale):
    corners, sizes = _rng().random((2, 300 * scale + 100, 2), np.float32)
    boxes = np.hstack([corners * 500, corners * 500 + sizes * 100])
    return [boxes[100:], boxes[:100]]


def box_iou(anchors, truths):
    (low, high), (truth_low, truth_high) = np.hsplit(anchors, 2), np.hsplit(truths, 2)
    width, height = (
        np.minimum.outer(high[:, axis], truth_high[:, axis])
        - np.maximum.outer(low[:, axis], truth_low[:, axis])
        for axis in (0, 1)
    )
    shared = width.clip(0) * height.clip(0)
    areas = np.add.outer(np.prod(high - low, axis=1), np.prod(truth_high - truth_low, axis=1))
    iou = shared / (areas - shared)
    best = iou.max(axis=1)
    return iou, np.select([best >= 0.5, best < 0.2], [iou.argmax(axis=1), -1], default=-2)


def _documents(scale):
    lengths = _rng().integers(100, 4000, 2 * scale)
    return [_rng().integers(3, 50_000, length, np.int32) for length in lengths]


def pack_tokens(*documents):
    stream = np.concatenate([np.append(tokens, 2) for tokens in documents], dtype=np.int32)
    rows = np.pad(stream, (0, -len(stream) % LONGEST_SEQUENCE)).reshape(-1, LONGEST_SEQUENCE)
    targets = np.roll(rows, -1, axis=1)
    targets[:, -1] = -100
    targets[(rows == 0) | (rows == 2)] = -100
    return rows, targets


def _mosaic(scale):
    return [_rng().integers(64, 4096, (64 * scale, 1024), np.uint16), np.float32([2.1, 1, 1.6])]


def demosaic(raw, gains):
    linear = np.subtract(raw, 64, dtype=np.float32) / (4095 - 64)
    green = (linear[0::2, 1::2] + linear[1::2, 0::2]) / 2
    colour = np.dstack([linear[0::2, 0::2], green, linear[1::2, 1::2]]) * gains
    return (np.sqrt(np.clip(colour, 0, 1)) * 255).astype(np.uint8)


def _readings(scale):
    readings = _normal(4000 * scale, 16)
    readings[_rng().random(readings.shape) < 0.1] = np.nan
    return [readings]


def impute_features(readings):
    scores = (readings - np.nanmean(readings, axis=0)) / np.nanstd(readings, axis=0)
    filled = np.nan_to_num(scores)
    return np.column_stack([filled, np.linalg.norm(filled, axis=1), np.isnan(readings).any(axis=1)])


def heatmap_peaks(heatmaps):
    count, joints, height, width = heatmaps.shape
    flat = heatmaps.reshape(count, joints, -1)
    rows, columns = np.unravel_index(flat.argmax(axis=-1), (height, width))
    return np.stack([columns, rows, flat.max(axis=-1)], axis=-1, dtype=np.float32)


# name: (makes the arrays for a scale, function)
PIPELINES = {
    "audio_frames": (lambda scale: [_normal(scale, 48_000)], audio_frames),
    "masked_patches": (_photos_and_kept_patches, masked_patches),
    "shifted_windows": (lambda scale: [_normal(scale, 56, 56, 96), np.int64(3)], shifted_windows),
    "reorient_volume": (_scan, reorient_volume),
    "collate": (_utterances, collate),
    "random_crops": (_photos_and_corners, random_crops),
    "voxelise": (lambda scale: [_normal(10_000 * scale, 4)], voxelise),
    "mixup": (_labelled_photos, mixup),
    "cutout": (_planes_and_centres, cutout),
    "one_hot": (_label_maps, one_hot),
    "box_iou": (_boxes, box_iou),
    "pack_tokens": (_documents, pack_tokens),
    "demosaic": (_mosaic, demosaic),
    "impute_features": (_readings, impute_features),
    "heatmap_peaks": (lambda scale: [_normal(2 * scale, 17, 64, 48)], heatmap_peaks),
}


class Everyday(_Compiled):
    params = tuple(PIPELINES)

    def setup(self, pipeline):
        make, function = PIPELINES[pipeline]
        self.prepare(function, make(scaled(FULL_SCALE)))

    def time_numpy(self, pipeline):
        self.function(*self.arrays)
