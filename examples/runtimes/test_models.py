from concurrent.futures import ThreadPoolExecutor

import models
import pytest


def test_onnx(profiler, scheduler_interceptor):
    pytest.importorskip("onnx")
    session = scheduler_interceptor.wrap(models.onnx_session())
    [output] = profiler(session.run, None, {"images": models.IMAGES})
    assert output[0, 0, 24, 24] == pytest.approx(1, rel=1e-3)


def test_torch(profiler, scheduler_interceptor):
    torch = pytest.importorskip("torch")
    model = scheduler_interceptor.wrap(models.torch_module())
    with profiler.scope("inference"):
        model(torch.from_numpy(models.IMAGES))
    assert "middle (aten::conv2d)" in [kernel.name for kernel in scheduler_interceptor.kernels]


def test_executor(profiler, scheduler_interceptor):
    def run_all():
        tasks = [models.middle_task, models.first_task, models.first_task]
        return [future.result() for future in [*map(pool.submit, tasks)]]

    with scheduler_interceptor.wrap(ThreadPoolExecutor(1)) as pool:
        assert len(profiler(run_all)) == 3
