"""CPU kernels in float32 and int8, split through ``current_scheduler()``. Images are NHWC."""

from armprof_workloads.kernels.batch_to_space import batch_to_space, validate_batch_to_space
from armprof_workloads.kernels.comparison import Comparison, compare_tensors
from armprof_workloads.kernels.convolution import conv2d, depthwise_conv2d
from armprof_workloads.kernels.matrices import gemm, softmax
from armprof_workloads.kernels.pooling import pool2d
from armprof_workloads.kernels.quantisation import Requantise, quantise

__all__ = [
    "Comparison",
    "Requantise",
    "batch_to_space",
    "compare_tensors",
    "conv2d",
    "depthwise_conv2d",
    "gemm",
    "pool2d",
    "quantise",
    "softmax",
    "validate_batch_to_space",
]
