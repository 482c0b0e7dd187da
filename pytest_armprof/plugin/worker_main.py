"""Where a worker process starts."""

from __future__ import annotations

import faulthandler
import os
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from pytest_armprof.formats.codec import decode
from pytest_armprof.worker.channel import Channel
from pytest_armprof.worker.messages import Job
from pytest_armprof.worker.process_state import LoadedModules


def main(modules: LoadedModules | None = None) -> None:
    channel = Channel()
    faulthandler.enable()
    job = decode(Job, channel.receive()[1])
    sys.argv[:] = ["pytest", *job.arguments]

    from pytest_armprof.plugin.worker import WorkerPlugin

    if job.samples_in:
        from pytest_armprof.worker.profilers.sampled import follow_children

        follow_children(Path(job.samples_in))

    # The old side's own interpreter need not have this plugin installed.
    installed = entry_points(group="pytest11", name="armprof")
    arguments = [*([] if installed else ["-p", "pytest_armprof.plugin"]), *job.arguments]
    worker = WorkerPlugin(job, channel, modules or LoadedModules())
    status = pytest.main(arguments, [worker])
    if not worker.was_stopped:
        sys.stdout.flush()
        os._exit(int(status))
    channel.send("bye")
