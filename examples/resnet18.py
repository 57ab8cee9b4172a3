"""Classifies a photograph with ResNet-18, from its bytes to the logits in one compiled function.

The weights are timm's `resnet18.a1_in1k` (Ross Wightman, Apache-2.0), from the Hugging Face hub or
from a folder with their `model.safetensors`.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import mgbcore as mg
from mgbcore import nn

MODEL = "timm/resnet18.a1_in1k"
MODEL_WITH_CLASS_NAMES = "microsoft/resnet-50"
SIDE, CROPPED_SHARE = 224, 0.95
MEAN = np.float32([0.485, 0.456, 0.406])[:, None, None]
STD = np.float32([0.229, 0.224, 0.225])[:, None, None]


def layer(weights, x, conv, norm, stride=1):
    kernel = weights[f"{conv}.weight"]
    x = nn.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
    parts = ("running_mean", "running_var", "weight", "bias")
    return nn.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))


def block(weights, x, name, stride):
    y = mg.maximum(layer(weights, x, f"{name}.conv1", f"{name}.bn1", stride), 0)
    y = layer(weights, y, f"{name}.conv2", f"{name}.bn2")
    if stride > 1:
        x = layer(weights, x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    return mg.maximum(x + y, 0)


def network(weights, x):
    x = nn.max_pool2d(mg.maximum(layer(weights, x, "conv1", "bn1", 2), 0), 3, 2, 1)
    for stage, stride in enumerate((1, 2, 2, 2), 1):
        x = block(weights, block(weights, x, f"layer{stage}.0", stride), f"layer{stage}.1", 1)
    return nn.adaptive_avg_pool2d(x, 1)[:, :, 0, 0] @ weights["fc.weight"].T + weights["fc.bias"]


def resized_shape(height, width):
    scale = int(SIDE / CROPPED_SHARE) / min(height, width)
    return round(height * scale), round(width * scale)


def prepared(photos, format):
    """The normalised middle of uint8 photographs (N, H, W, 3)."""
    x = mg.from_format(photos, "nhwc").astype(np.float32).to_format(format)
    x = mg.vision.resize(x, resized_shape(*x.shape[2:]), "cubic")
    top, left = ((side - SIDE) // 2 for side in x.shape[2:])
    return (x[..., top : top + SIDE, left : left + SIDE] / 255 - MEAN) / STD


def in_format(weights, format):
    return {k: mg.asarray(w).to_format(format) if w.ndim == 4 else w for k, w in weights.items()}


def classifier(weights, format):
    weights = in_format(weights, format)
    return mg.compile(lambda photos: network(weights, prepared(photos, format)))


def load_weights(folder=None):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    name = "model.safetensors"
    return load_file(hf_hub_download(MODEL, name) if folder is None else Path(folder, name))


def class_names(folder=None):
    """By number. A folder needs no network, and has names only if its configuration lists them."""
    from huggingface_hub import hf_hub_download

    name = "config.json"
    path = Path(folder, name) if folder else Path(hf_hub_download(MODEL_WITH_CLASS_NAMES, name))
    return json.loads(path.read_text()).get("id2label", {}) if path.exists() else {}


def main():
    import skimage.data
    from PIL import Image

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="by default, scikit-image's cat")
    parser.add_argument("--weights", type=Path, metavar="FOLDER")
    parser.add_argument("--format", choices=["nhwc", "nchw"], default="nhwc")
    parser.add_argument("--plan", action="store_true", help="print every step and buffer")
    args = parser.parse_args()
    photo = Image.open(args.photo).convert("RGB") if args.photo else skimage.data.chelsea()
    photos, names = np.asarray(photo)[None], class_names(args.weights)
    classify = classifier(load_weights(args.weights), args.format)

    (logits,) = classify(photos)
    chances = np.exp(logits - logits.max())
    for number in np.argsort(-logits)[:5]:
        print(f"{chances[number] / chances.sum():6.1%}  {number:3}  {names.get(str(number), '')}")
    plan = str(classify.plan(photos))
    print(plan if args.plan else plan.splitlines()[0])


if __name__ == "__main__":
    main()
