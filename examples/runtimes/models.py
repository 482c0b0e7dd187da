"""One small network for each runtime. Raise MIDDLE, and the gate names the middle step."""

import hashlib
from typing import Any

import numpy as np

MIDDLE = 3
IMAGES = np.ones((1, 16, 48, 48), np.float32)


def filter_sizes() -> dict[str, int]:
    return {"first": 3, "middle": MIDDLE, "last": 3}


def onnx_session() -> Any:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    nodes, weights, source = [], [], "images"
    for name, size in filter_sizes().items():
        values = np.full((16, 16, size, size), 1 / (16 * size * size), np.float32)
        weights.append(numpy_helper.from_array(values, f"{name}.weight"))
        inputs = [source, f"{name}.weight"]
        nodes.append(helper.make_node("Conv", inputs, [name], name, pads=[size // 2] * 4))
        source = name
    ends = (
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, IMAGES.shape)]
        for n in ("images", "last")
    )
    graph = helper.make_graph(nodes, "blur", *ends, weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def torch_module() -> Any:
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Sequential()
    for name, size in filter_sizes().items():
        model.add_module(name, torch.nn.Conv2d(16, 16, size, padding="same"))
    return model.requires_grad_(False)


def first_task() -> bytes:
    return hashlib.sha256(bytes(1_000_000)).digest()


def middle_task() -> bytes:
    return hashlib.sha256(bytes(100_000 * MIDDLE**2)).digest()
