"""Offers the bundled workloads through the same hook as anyone else's."""

from __future__ import annotations

from collections.abc import Callable


def pytest_armprof_workloads() -> list[Callable[..., object]]:
    # Imported here, so that NumPy is loaded only when a workload is asked for.
    from armprof_workloads import kernel_workloads as kernels
    from armprof_workloads import opencl
    from armprof_workloads import speech_workloads as speech

    return [
        kernels.gemm,
        kernels.conv2d,
        kernels.depthwise_conv2d,
        kernels.pool2d,
        kernels.softmax,
        kernels.batch_to_space,
        opencl.opencl_batch_to_space,
        speech.kws_asr,
        speech.kws,
        speech.asr,
        speech.mfcc,
    ]
