"""GEMM and softmax."""

from __future__ import annotations

import numpy as np

from armprof_workloads.kernels.dispatch import Tensor, dispatch, is_int8
from armprof_workloads.kernels.quantisation import Arithmetic, Requantise, quantise


def gemm(
    left: Tensor,
    right: Tensor,
    bias: Tensor | None = None,
    *,
    relu: bool = False,
    requantise: Requantise | None = None,
) -> Tensor:
    """``left @ right + bias``. int8 gives exact int32 sums, or int8 with ``requantise``."""
    arithmetic = Arithmetic(is_int8("gemm", left, right, rank=2), bias, relu, requantise)
    if left.shape[1] != len(right):
        raise ValueError(f"gemm cannot multiply {left.shape} by {right.shape}")
    output = arithmetic.output(len(left), right.shape[1])
    weights = right.astype(np.float32, copy=False)

    def compute(start: int, stop: int) -> None:
        arithmetic.multiply(arithmetic.widen(left[start:stop]), weights, output[start:stop])

    inputs, ops = {"input": left, "weights": right}, 2 * output.size * len(right)
    return dispatch(f"gemm_{arithmetic.suffix}", len(left), compute, inputs, output, ops)


def softmax(logits: Tensor, *, beta: float = 1.0) -> Tensor:
    """Softmax of ``beta * logits`` over the last axis.

    For int8, include the input's scale in ``beta``; the output has scale 1/256 and zero point -128.
    """
    int8 = is_int8("softmax", logits, rank=None)
    if not logits.ndim or not logits.shape[-1]:
        raise ValueError(f"softmax needs a last axis that is not empty, not {logits.shape}")
    rows = logits.reshape(-1, logits.shape[-1])
    output = np.empty(logits.shape, logits.dtype)

    def compute(start: int, stop: int) -> None:
        scaled = rows[start:stop] * np.float32(beta)
        scaled -= scaled.max(axis=1, keepdims=True)
        np.exp(scaled, out=scaled)
        scaled /= scaled.sum(axis=1, keepdims=True)
        output.reshape(rows.shape)[start:stop] = quantise(scaled, 1 / 256, -128) if int8 else scaled

    name = f"softmax_{logits.dtype}"
    return dispatch(name, len(rows), compute, {"input": logits}, output, 5 * logits.size, beta=beta)
