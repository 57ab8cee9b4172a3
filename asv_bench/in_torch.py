"""The workloads as PyTorch spells them, on its default device."""

from functools import cache
from itertools import accumulate

import torch
from torch.nn import functional

from asv_bench.benchmarks import workloads


@cache
def _mean_and_std(device):
    return [torch.from_numpy(x).to(device) for x in (workloads.MEAN, workloads.STD)]


_ON_CPU = _mean_and_std(torch.device("cpu"))


def normalized(crops):
    mean, std = _ON_CPU if crops.is_cpu else _mean_and_std(crops.device)
    return (crops.permute(0, 3, 1, 2).contiguous().float() / 255 - mean) / std


def birds_eye_view(points):
    near = points[(points[:, 0].abs() < 40) & (points[:, 1].abs() < 40)]
    cell = ((near[:, :2] + 40) * 6).long()
    flat = cell[:, 0] * 481 + cell[:, 1]
    total = torch.zeros(481 * 481, 4).index_add_(0, flat, near)
    count = torch.bincount(flat, minlength=481 * 481).clamp(min=1)
    return (total / count[:, None]).T.reshape(4, 481, 481).contiguous()


def message_passing(x, source, target, weight):
    return (torch.zeros_like(x).index_add_(0, target, x[source] * weight[:, None]) + x).relu()


def embedding_bag(table, ids, weight):
    return functional.embedding_bag(ids, table, mode="sum", per_sample_weights=weight)


PIPELINES = {
    "normalize": lambda x: normalized(x[:, 16:-16, 16:-16]),
    "augment": lambda *xs: normalized(workloads.cropped(torch, *xs)),
    "message_passing": message_passing,
    "embedding_bag": embedding_bag,
    "birds_eye_view": birds_eye_view,
    "standardize": workloads.standardize,
}

# Each may use `out`.
INDEXING = {
    "gather_rows": lambda out, x, i: torch.index_select(x, 0, i, out=out),
    "gather_points": lambda out, x, i, j: x[i, j],
    "gather_columns": lambda out, x, j: torch.index_select(x, 1, j, out=out),
    "take_along_axis": lambda out, x, j: torch.gather(x, 1, j, out=out),
    "mesh": lambda out, x, i, j: x[i, j],
    "mask_select": lambda out, x, mask: x[mask],
    "scatter_set_masked": lambda out, x, mask, v: x.masked_scatter_(mask, v),
    "scatter_set_rows": lambda out, x, i, v: x.index_copy_(0, i, v),
    "scatter_add_rows": lambda out, x, i, v: x.index_add_(0, i, v),
    "scatter_max_rows": lambda out, x, i, v: x.scatter_reduce_(
        0, i[:, None].expand_as(v), v, "amax"
    ),
    "scatter_add_points": lambda out, x, i, j, v: x.index_put_((i, j), v, accumulate=True),
    "concat_narrow": lambda out, *xs: torch.cat(xs, 1, out=out),
    "stack_samples": lambda out, *xs: torch.stack(xs, out=out),
    "pad_reflect": lambda out, x: functional.pad(x, (4, 4, 4, 4), "reflect"),
}


def resnet18(weights, x):
    """With the updates in place that torchvision and timm make."""

    def layer(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
    for name in (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)):
        stride = 2 if f"{name}.downsample.0.weight" in weights else 1
        y = layer(x, f"{name}.conv1", f"{name}.bn1", stride).relu_()
        y = layer(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = y.add_(x).relu_()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def peak_bytes(call):
    """The most that PyTorch's allocator holds for a call at one time."""
    with torch.profiler.profile(profile_memory=True) as profiler:
        call()
    events = [x for x in profiler.profiler.kineto_results.events() if x.name() == "[memory]"]
    return max(accumulate(x.nbytes() for x in sorted(events, key=lambda x: x.start_ns())))
