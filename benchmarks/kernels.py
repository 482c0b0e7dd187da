"""The bundled float32 kernels beside ONNX Runtime, and the pipeline's real-time factor.

Usage: python benchmarks/kernels.py    (needs onnx and onnxruntime)
"""

import timeit
from functools import partial
from statistics import median

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from threadpoolctl import threadpool_limits

from armprof_workloads import kernels
from armprof_workloads.kernel_workloads import random_tensor
from armprof_workloads.speech import Pipeline, WavFile
from armprof_workloads.speech_workloads import DEMO
from pytest_armprof import current_scheduler

SAME = ((1, 1), (1, 1))
tensor = partial(random_tensor, "float32")


def peer(operator, values, weights, threads, **attributes):
    node = helper.make_node(operator, ["x", "w"], ["y"], **attributes)
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy")
    graph = helper.make_graph([node], "one", *ends, [numpy_helper.from_array(weights, "w")])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Or its idle threads would spin on the cores while ours are being timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return partial(session.run, None, {"x": np.ascontiguousarray(values)})


def cases(threads):
    left, right = tensor(512, 512), tensor(512, 512)
    yield (
        "GEMM 512x512x512",
        partial(kernels.gemm, left, right),
        peer("MatMul", left, right, threads),
    )
    images, weights = tensor(1, 56, 56, 64), tensor(3, 3, 64, 64)
    convolution = partial(peer, "Conv", images.transpose(0, 3, 1, 2), threads=threads, pads=[1] * 4)
    ours = partial(kernels.conv2d, images, weights, padding=SAME)
    yield "convolution 56x56x64, 3x3x64", ours, convolution(weights.transpose(3, 2, 0, 1))
    ours = partial(kernels.depthwise_conv2d, images, weights[..., 0].copy(), padding=SAME)
    yield (
        "depthwise 56x56x64, 3x3",
        ours,
        convolution(weights[..., :1].transpose(2, 3, 0, 1), group=64),
    )


def main():
    threadpool_limits(1)
    audio, pipeline = WavFile(DEMO)[:], Pipeline()
    seconds = median(timeit.repeat(lambda: pipeline(audio), number=1, repeat=40))
    print(f"kws_asr on one thread: {len(audio) / 16000 / seconds:.0f}x faster than real time")
    for threads in (1, 2):
        current_scheduler().set_num_threads(threads)
        for name, ours, theirs in cases(threads):
            output, expected = ours(), theirs()[0]
            expected = np.moveaxis(expected, 1, -1)
            assert kernels.compare_tensors(expected, output, 1e-3, absolute=1e-3)
            rounds = [[timeit.timeit(side, number=5) for side in (ours, theirs)] for _ in range(40)]
            ratio, ours_ms = median(a / b for a, b in rounds), median(a for a, _ in rounds) * 200
            print(
                f"{name}, {threads} thread(s): {ours_ms:.2f} ms, {ratio:.2f}x ONNX Runtime's time"
            )


if __name__ == "__main__":
    main()
