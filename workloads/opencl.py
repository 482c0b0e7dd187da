"""BatchToSpaceNd on an OpenCL device."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from armprof_workloads.kernel_workloads import BLOCK, CROPS, random_tensor
from armprof_workloads.kernels import batch_to_space, validate_batch_to_space
from armprof_workloads.kernels.batch_to_space import Crops, Layout, as_nhwc
from armprof_workloads.kernels.dispatch import Tensor
from armprof_workloads.kernels.windows import NO_PADDING
from pytest_armprof import Case, Details, SchedulerInterceptor, UnavailableError, scope, workload

# One work item for each output value. The strides say where the axes lie, so both layouts
# share the kernel, and ELEMENT is any type of the right size.
_SOURCE = """
__kernel void batch_to_space(
    __global const ELEMENT *input, __global ELEMENT *output,
    long4 from, long4 to, int batch, int2 block, int2 crop)
{
    int channel = get_global_id(0), column = get_global_id(1);
    int image = get_global_id(2) % batch, row = get_global_id(2) / batch;
    int y = row + crop.s0, x = column + crop.s1;
    int source = (y % block.s0 * block.s1 + x % block.s1) * batch + image;
    output[image * to.s0 + row * to.s1 + column * to.s2 + channel * to.s3] = input[
        source * from.s0 + y / block.s0 * from.s1 + x / block.s1 * from.s2 + channel * from.s3];
}
"""
_ELEMENTS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}


@cache
def working_context() -> Any:
    """A context on the first device that can build a kernel, GPUs first. Not all can."""
    try:
        import pyopencl as cl
    except ImportError:
        raise UnavailableError("OpenCL needs: pip install 'pytest-armprof[opencl]'") from None
    problem = "no device was found"
    try:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error as error:
        devices, problem = [], str(error)
    for device in sorted(devices, key=lambda device: not device.type & cl.device_type.GPU):
        try:
            context = cl.Context([device])
            cl.Program(context, _SOURCE).build(["-DELEMENT=uint"])
            return context
        except cl.Error as error:
            problem = f"{device.name} cannot build a kernel: {str(error).splitlines()[0]}"
    raise UnavailableError(
        f"no OpenCL device works ({problem}); install a driver, such as Debian's pocl-opencl-icd"
    )


class OpenClBatchToSpace:
    """Validated, compiled and described once; then each call runs on the queue."""

    def __init__(
        self,
        queue: Any,
        like: Tensor,
        block: Sequence[int],
        crops: Crops = NO_PADDING,
        layout: Layout = "NHWC",
    ) -> None:
        import pyopencl as cl

        self._queue = queue
        self._input = np.empty(like.shape, like.dtype)
        self._output = np.empty(validate_batch_to_space(like, block, crops, layout), like.dtype)
        if like.itemsize not in _ELEMENTS or not like.size:
            raise ValueError(f"OpenCL cannot move {like.dtype} {like.shape}")
        self.details = Details(
            "ClBatchToSpaceNd",
            input=self._input,
            output=self._output,
            block=block,
            crops=crops,
            layout=layout,
            device=queue.device.name,
        )
        program = cl.Program(queue.context, _SOURCE).build(
            [f"-DELEMENT={_ELEMENTS[like.itemsize]}"]
        )
        views = as_nhwc(self._input, layout), as_nhwc(self._output, layout)
        self._buffers = [cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, v.nbytes) for v in views]
        batch, height, width, channels = views[1].shape
        self._size = channels, width, batch * height
        self._kernel = cl.Kernel(program, "batch_to_space")
        self._kernel.set_args(
            *self._buffers,
            *(np.array(view.strides, np.int64) // like.itemsize for view in views),
            np.int32(batch),
            np.array(block, np.int32),
            np.array([crops[0][0], crops[1][0]], np.int32),
        )

    def __call__(self, images: Tensor) -> Tensor:
        import pyopencl as cl

        if (images.shape, images.dtype) != (self._input.shape, self._input.dtype):
            raise ValueError(f"this was built for {self._input.dtype} {self._input.shape}")
        output = np.empty_like(self._output)
        cl.enqueue_copy(self._queue, self._buffers[0], np.ascontiguousarray(images))
        moved = {"bytes_read": output.nbytes, "bytes_written": output.nbytes}
        with scope("ClBatchToSpaceNd", details=self.details, **moved):
            cl.enqueue_nd_range_kernel(self._queue, self._kernel, self._size, None).wait()
        cl.enqueue_copy(self._queue, output, self._buffers[1])
        return output


@workload("opencl_batch_to_space", params={"layout": ["NHWC", "NCHW"]})
def opencl_batch_to_space(layout: Layout, scheduler_interceptor: SchedulerInterceptor) -> Case:
    context = working_context()
    import pyopencl as cl

    queue = scheduler_interceptor.wrap(cl.CommandQueue(context))
    images = random_tensor("float32", 8, 32, 32, 32)
    on_device = OpenClBatchToSpace(queue, images, BLOCK, CROPS, layout)
    return Case(
        lambda: on_device(images),
        lambda output: np.array_equal(output, batch_to_space(images, BLOCK, CROPS, layout)),
    )
