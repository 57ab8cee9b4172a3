"""The inputs and the NumPy code that asv and the peer comparison both time."""

import numpy as np

DIVISOR = 1  # the tests raise it, to run every benchmark quickly

# name: (shape, dtype, axes)
PERMUTATIONS = {
    "transpose_f32": ((4096, 4096), "f4", (1, 0)),
    "transpose_f32_odd": ((4001, 3999), "f4", (1, 0)),
    "transpose_u8": ((6000, 8000), "u1", (1, 0)),
    "transpose_f16": ((4096, 6144), "f2", (1, 0)),
    "nchw_to_nhwc_f32": ((32, 64, 56, 56), "f4", (0, 2, 3, 1)),
    "hwc_to_chw_u8": ((256, 224, 224, 3), "u1", (0, 3, 1, 2)),
    "chw_to_hwc_f32": ((64, 3, 224, 224), "f4", (0, 2, 3, 1)),
    "split_heads": ((32, 512, 12, 64), "f4", (0, 2, 1, 3)),
    "patchify_6d": ((64, 3, 14, 16, 14, 16), "f4", (0, 2, 4, 3, 5, 1)),
    "reverse_5d_f64": ((24, 20, 28, 22, 26), "f8", (4, 3, 2, 1, 0)),
}
# name: (shape, dtype, key)
SLICES = {
    "mirror_rgb_u8": ((256, 224, 224, 3), "u1", np.s_[:, :, ::-1]),
    "subsample_f32": ((128, 512, 512), "f4", np.s_[:, ::2, ::2]),
}

PHOTOS = (64, 256, 256, 3)
MEAN = np.float32([0.485, 0.456, 0.406])[:, None, None]
STD = np.float32([0.229, 0.224, 0.225])[:, None, None]


def scaled(size):
    """A length, or a shape by its first axis."""
    if isinstance(size, tuple):
        return scaled(size[0]), *size[1:]
    return max(size // DIVISOR, 1)


def random_array(shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8).astype(dtype)


def normalize(images):
    planes = images[:, 16:-16, 16:-16].transpose(0, 3, 1, 2).astype(np.float32, order="C")
    return (planes / 255 - MEAN) / STD


def random_indices(length, shape, seed=0):
    return np.random.default_rng(seed).integers(0, length, shape)


def _matrix_and_indices(*shapes, side=4096):
    side = scaled(side)
    indices = (random_indices(side, scaled(shape), seed) for seed, shape in enumerate(shapes))
    return [random_array((side, side)), *indices]


def _table_and_rows(length):
    return [random_array((scaled(length), 64)), random_indices(scaled(length), scaled(250_000))]


def _rows_to_update():
    table, rows = _table_and_rows(100_000)
    return [table, rows, random_array((len(rows), 64))]


def _points_to_update():
    x, i, j = _matrix_and_indices(4_000_000, 4_000_000, side=2048)
    return [x, i, j, random_array(len(i))]


def _values_and_mask():
    return [random_array(scaled(8_000_000)), random_array(scaled(8_000_000), seed=1) < 128]


def _masked_to_update():
    x, mask = _values_and_mask()
    return [x, mask, random_array(np.count_nonzero(mask), seed=2)]


def _set(x, key, values):
    x[key] = values
    return x


def at(ufunc):
    def update(x, *indices_and_values):
        ufunc.at(x, indices_and_values[:-1], indices_and_values[-1])
        return x

    return update


PAD_WIDTHS = ((0, 0), (0, 0), (4, 4), (4, 4))

# name: (makes the arrays, NumPy code)
INDEXING = {
    "gather_rows": (lambda: _table_and_rows(1_000_000), lambda x, rows: x.take(rows, 0)),
    "gather_points": (lambda: _matrix_and_indices(4_000_000, 4_000_000), lambda x, i, j: x[i, j]),
    "gather_columns": (lambda: _matrix_and_indices(2048), lambda x, j: x.take(j, 1)),
    "take_along_axis": (
        lambda: _matrix_and_indices((4096, 1024)),
        lambda x, j: np.take_along_axis(x, j, 1),
    ),
    "mesh": (lambda: _matrix_and_indices((2500, 1), 2500), lambda x, i, j: x[i, j]),
    "mask_select": (_values_and_mask, lambda x, mask: x[mask]),
    "scatter_set_masked": (_masked_to_update, _set),
    "scatter_set_rows": (_rows_to_update, _set),
    "scatter_add_rows": (_rows_to_update, at(np.add)),
    "scatter_max_rows": (_rows_to_update, at(np.maximum)),
    "scatter_add_points": (_points_to_update, at(np.add)),
    "concat_narrow": (
        lambda: [random_array((scaled(1_500_000), width)) for width in (3, 3, 1)],
        lambda *xs: np.concatenate(xs, 1),
    ),
    "stack_samples": (
        lambda: list(random_array((scaled(2000), 3, 32, 32))),
        lambda *xs: np.stack(xs),
    ),
    "pad_reflect": (
        lambda: [random_array((scaled(64), 3, 224, 224))],
        lambda x: np.pad(x, PAD_WIDTHS, "reflect"),
    ),
}


def twenty_operators(images):
    x = images[:, 8:-8, ::-1].transpose(0, 3, 1, 2).astype(np.float32, order="C")
    x = (x / 255 - MEAN) / STD
    x = np.where(x > 0, x, x * 0.1)
    grey = x.mean(1, keepdims=True)
    centred = x - grey
    contrast = np.sqrt((centred * centred).sum(1, keepdims=True) + 1e-6)
    return np.concatenate([np.clip(centred / contrast, -1, 1), np.tanh(grey)], 1)


def cropped(xp, images, top, left, mirror):
    """Each photo with a crop of its own, perhaps mirrored."""
    steps = xp.arange(224)
    rows = top[:, None] + steps
    columns = left[:, None] + xp.where(mirror[:, None], 223 - steps, steps)
    return images[xp.arange(len(images))[:, None, None], rows[:, :, None], columns[:, None, :]]


def augment(*arrays):
    planes = cropped(np, *arrays).transpose(0, 3, 1, 2).astype(np.float32, order="C")
    return (planes / 255 - MEAN) / STD


def message_passing(features, source, target, weight):
    total = np.zeros_like(features)
    np.add.at(total, target, features[source] * weight[:, None])
    return np.maximum(total + features, 0)


def embedding_bag(table, ids, weight):
    return (table[ids] * weight[:, :, None]).sum(1)


def birds_eye_view(points, add=np.add):
    """The mean point of each ground cell."""
    near = points[(np.abs(points[:, 0]) < 40) & (np.abs(points[:, 1]) < 40)]
    cell = ((near[:, :2] + 40) * 6).astype(np.int32)
    total = np.zeros((481, 481, 4), np.float32, like=points)
    count = np.zeros((481, 481), np.float32, like=points)
    add.at(total, (cell[:, 0], cell[:, 1]), near)
    add.at(count, (cell[:, 0], cell[:, 1]), np.float32(1))
    return (total / np.maximum(count, 1)[:, :, None]).transpose(2, 0, 1).copy()


def standardize(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / ((centred * centred).mean(-1, keepdims=True) + 1e-6) ** 0.5


def _crops():
    top, left, mirror = random_indices(33, (3, scaled(PHOTOS[0])))
    return [random_array(scaled(PHOTOS), "u1"), top, left, mirror % 2 == 0]


def _graph():
    nodes, edges = scaled(100_000), scaled(600_000)
    rng = np.random.default_rng(1)
    hubs_first = (rng.random(edges) ** 3 * nodes).astype(np.int64)
    sources, targets = random_indices(nodes, edges), rng.permutation(nodes)[hubs_first]
    return [random_array((nodes, 64)), sources, targets, random_array(edges)]


def _bags():
    rows, shape = scaled(500_000), (scaled(16_384), 32)
    return [random_array((rows, 64)), random_indices(rows, shape), random_array(shape)]


# name: (makes the arrays, NumPy code)
PIPELINES = {
    "normalize": (lambda: [random_array(scaled(PHOTOS), "u1")], normalize),
    "augment": (_crops, augment),
    "message_passing": (_graph, message_passing),
    "embedding_bag": (_bags, embedding_bag),
    "birds_eye_view": (
        lambda: [np.random.default_rng(0).laplace(0, 9, (scaled(1_000_000), 4)).astype("f4")],
        birds_eye_view,
    ),
    "standardize": (lambda: [random_array((scaled(16_384), 768))], standardize),
}


def small_arrays():
    return [random_array((4, 5, 6)), np.array([0, 2])]


# On `small_arrays`, where only the cost of a call counts. NumPy and PyTorch spell them alike.
SMALL_CALLS = {
    "slice": lambda x, i: x[1:3, ::2],
    "reshape": lambda x, i: x.reshape(20, 6),
    "add": lambda x, i: x + x,
    "scale": lambda x, i: x * 2,
    "sum": lambda x, i: x.sum(1),
    "gather": lambda x, i: x[i, i],
}


def ten_operators(x, i):
    planes = np.maximum(2 * x[i] + 1, 0).transpose(2, 0, 1)
    return np.concatenate([np.sqrt(planes), planes / 3 - 1], 1).reshape(-1)
