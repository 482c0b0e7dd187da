"""Quantise a trained model to int8, and write it into the package. Or write the demo clip.

Usage: python training/export.py WORK_DIR kws|asr|demo
"""

from __future__ import annotations

import json
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np
import synthesise
import torch
from scipy.io import wavfile
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval
from train import INPUT_QUANTISATION, KWS_LABELS, LETTERS, Examples, build

from armprof_workloads.speech.network import BUNDLED
from armprof_workloads.speech_workloads import DEMO, DEMO_COMMAND


def fused_layers(model: nn.Sequential) -> list[tuple[Any, bool]]:
    """Each convolution with its batch norm folded in, or pooling, and whether a ReLU follows."""
    layers: list[tuple[Any, bool]] = []
    for module in model:
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            layers[-1] = fuse_conv_bn_eval(layers[-1][0], module), True
        elif not isinstance(module, nn.ReLU):
            layers.append((module, False))
    return layers


def export(work: Path, name: str) -> None:
    model = build(name)
    model.load_state_dict(torch.load(work / f"{name}.pt"))
    examples = Examples(work, seed=2)
    batches = [examples.batch(name, 48)[0] for _ in range(8)]
    scale, zero = INPUT_QUANTISATION[name]
    about: dict[str, Any] = {"input_scale": scale, "input_zero_point": zero, "layers": []}
    about["labels"] = KWS_LABELS if name == "kws" else [*LETTERS, ""]
    arrays = {}
    for number, (layer, relu) in enumerate(fused_layers(model.eval()), 1):
        batches = [torch.relu(layer(batch)) if relu else layer(batch) for batch in batches]
        if isinstance(layer, nn.AvgPool2d):
            options = {"size": layer.kernel_size, "mode": "average"}
            about["layers"].append(
                {"name": f"pool{number}", "operation": "pool2d", "options": options}
            )
            continue
        values = np.concatenate([batch.numpy().ravel() for batch in batches])
        low, high = (
            (0, np.quantile(values, 0.99999)) if relu else (max(values.min(), -20), values.max())
        )
        next_scale = float(high - low) / 255
        next_zero = round(-128 - float(low) / next_scale)

        weights = layer.weight.numpy().reshape(*layer.weight.shape[:3], -1).transpose(2, 3, 1, 0)
        weight_scale = np.maximum(np.abs(weights).max(axis=(0, 1, 2)) / 127, 1e-8)
        rounded = np.ascontiguousarray(np.round(weights / weight_scale), np.int8)
        depthwise = layer.groups > 1
        title = f"{'depthwise' if depthwise else 'conv'}{number}"
        arrays[f"{title}.w"] = rounded[:, :, 0] if depthwise else rounded
        arrays[f"{title}.b"] = np.round(layer.bias.numpy() / (scale * weight_scale)).astype(
            np.int32
        )
        arrays[f"{title}.m"] = scale * weight_scale / next_scale
        padding = [(pad, pad) for pad in (*layer.padding, 0)[:2]]
        about["layers"].append(
            {
                "name": title,
                "operation": "depthwise_conv2d" if depthwise else "conv2d",
                "options": {"stride": (*layer.stride, 1)[:2], "padding": padding, "relu": relu},
                "zero_points": (zero, next_zero),
            }
        )
        scale, zero = next_scale, next_zero
    about["logit_scale"] = scale
    np.savez_compressed(BUNDLED / f"{name}.npz", about=json.dumps(about), **arrays)


def write_demo() -> None:
    """In a voice that is kept out of training, at a pace that survives 8 kHz and 8 bits."""
    speak, rng = synthesise.espeak(["m4"]), random.Random(1)
    trigger, command = (synthesise.trimmed(*speak(text, rng)) for text in ("yes", DEMO_COMMAND))
    clip = np.random.default_rng(1).normal(0, 20, 18000 + len(command) + 4000)
    clip[3000:][: len(trigger)] += trigger / 2
    clip[18000:][: len(command)] += command / 2
    wavfile.write(DEMO, 16000, clip.astype(np.int16))


if __name__ == "__main__":
    with torch.no_grad():
        write_demo() if sys.argv[2] == "demo" else export(Path(sys.argv[1]), sys.argv[2])
