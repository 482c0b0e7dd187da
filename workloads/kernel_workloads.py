"""The bundled kernels as workloads, each checked against the definition of its operation."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from armprof_workloads import kernels
from armprof_workloads.kernels.batch_to_space import Layout, as_nhwc
from armprof_workloads.kernels.dispatch import Tensor
from pytest_armprof import Case, workload

_TYPES = {"dtype": ["float32", "int8"]}
_SAME = ((1, 1), (1, 1))
BLOCK, CROPS = (2, 2), ((0, 1), (1, 0))


def random_tensor(dtype: str, *shape: int) -> Tensor:
    values = np.random.default_rng(shape).uniform(-1, 1, shape)
    return (values * 127 if dtype == "int8" else values).astype(dtype)


def _agrees_with(
    reference: Callable[[], Tensor], absolute: float = 1e-4
) -> Callable[[Tensor], None]:
    def check(output: Tensor) -> None:
        limit = 1e-4 if output.dtype == np.float32 else 0
        comparison = kernels.compare_tensors(reference(), output, limit, absolute=absolute)
        if not comparison:
            raise AssertionError(f"the kernel's output is wrong: {comparison}")

    return check


def _shifted(images: Tensor) -> Iterator[tuple[tuple[int, int], Tensor]]:
    """Each tap of a 3x3 filter, with the padded images as that tap sees them."""
    padded = np.pad(images.astype(np.float64), ((0, 0), *_SAME, (0, 0)))
    for y, x in itertools.product(range(3), repeat=2):
        yield (y, x), padded[:, y : y + images.shape[1], x : x + images.shape[2]]


@workload("gemm", params=_TYPES)
def gemm(dtype: str) -> Case:
    left, right = random_tensor(dtype, 256, 384), random_tensor(dtype, 384, 256)
    check = _agrees_with(lambda: left.astype(np.float64) @ right)
    return Case(partial(kernels.gemm, left, right), check)


@workload("conv2d", params=_TYPES)
def conv2d(dtype: str) -> Case:
    images, weights = random_tensor(dtype, 1, 32, 32, 32), random_tensor(dtype, 3, 3, 32, 64)
    check = _agrees_with(lambda: np.sum([seen @ weights[tap] for tap, seen in _shifted(images)], 0))
    return Case(partial(kernels.conv2d, images, weights, padding=_SAME), check)


@workload("depthwise_conv2d", params=_TYPES)
def depthwise_conv2d(dtype: str) -> Case:
    images, weights = random_tensor(dtype, 1, 48, 48, 64), random_tensor(dtype, 3, 3, 64)
    check = _agrees_with(lambda: np.sum([seen * weights[tap] for tap, seen in _shifted(images)], 0))
    return Case(partial(kernels.depthwise_conv2d, images, weights, padding=_SAME), check)


@workload("pool2d", params=_TYPES)
def pool2d(dtype: str) -> Case:
    images = random_tensor(dtype, 1, 64, 64, 64)
    check = _agrees_with(lambda: images.reshape(1, 32, 2, 32, 2, 64).max(axis=(2, 4)))
    return Case(partial(kernels.pool2d, images, (2, 2)), check)


@workload("softmax", params=_TYPES)
def softmax(dtype: str) -> Case:
    logits, int8 = random_tensor(dtype, 1024, 64), dtype == "int8"
    beta = 0.05 if int8 else 1.0

    def reference() -> Tensor:
        powers = np.exp(beta * logits.astype(np.float64))
        shares: Tensor = powers / powers.sum(axis=1, keepdims=True)
        return shares * 256 - 128 if int8 else shares

    check = _agrees_with(reference, 0.501 if int8 else 0)
    return Case(partial(kernels.softmax, logits, beta=beta), check)


@workload("batch_to_space", params={"layout": ["NHWC", "NCHW"]})
def batch_to_space(layout: Layout) -> Case:
    images = random_tensor("float32", 8, 32, 32, 32)

    def reference() -> Tensor:
        blocks = as_nhwc(images, layout).reshape(2, 2, 2, 32, 32, 32)
        spread = blocks.transpose(2, 3, 0, 4, 1, 5).reshape(2, 64, 64, 32)[:, :-1, 1:]
        return spread if layout == "NHWC" else spread.transpose(0, 3, 1, 2)

    return Case(
        partial(kernels.batch_to_space, images, BLOCK, CROPS, layout), _agrees_with(reference)
    )
