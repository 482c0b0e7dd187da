"""Copies each of some large files at the moment when a process opens it. Linux only.

Run as a script. The first line of input is JSON: the bytes that may be copied, a log file, and for
each file its source, target, size, mode and modification time.

Each target is created as a sparse file of the right size, and this process takes a lease on it.
The kernel makes any other process that opens the file wait until the lease is given up, which is
after the copy. So no process ever sees the empty file.

The reply is one line of JSON with the targets on which no lease could be had. A target that could
not be filled is truncated, and its path is appended to the log.
"""

import json
import os
import signal
import sys
import time
from typing import NamedTuple

# The kernel lets the waiting process go on after 45 s, unless it is configured otherwise.
_LEASE_SECONDS = 40


class File(NamedTuple):
    source: str
    target: str
    size: int
    mode: int
    modified: int


def copy_contents(source: int, target: int, size: int) -> None:
    """copy_file_range clones where the file system can, but may refuse to cross file systems."""
    assert sys.platform == "linux"
    done = 0
    while done < size:
        try:
            step = os.copy_file_range(source, target, size - done)
        except OSError:
            step = os.sendfile(target, source, None, size - done)
        if not step:
            raise OSError("the source became shorter")
        done += step


def take_lease(file: File) -> int | None:
    assert sys.platform == "linux"
    import fcntl

    try:
        descriptor = os.open(file.target, os.O_RDWR | os.O_CREAT | os.O_EXCL, file.mode)
    except OSError:
        return None
    try:
        os.ftruncate(descriptor, file.size)
        os.utime(descriptor, ns=(file.modified, file.modified))
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except OSError:
        os.close(descriptor)
        os.unlink(file.target)
        return None
    return descriptor


def fill(descriptor: int, file: File) -> bool:
    """False if the source is no longer what was listed, or if the copy failed or was too slow."""
    started = time.monotonic()
    try:
        with open(file.source, "rb", buffering=0) as source:
            copy_contents(source.fileno(), descriptor, file.size)
            status = os.fstat(source.fileno())
        os.utime(descriptor, ns=(file.modified, file.modified))
    except OSError:
        return False
    is_unchanged = (status.st_size, status.st_mtime_ns) == (file.size, file.modified)
    return is_unchanged and time.monotonic() - started < _LEASE_SECONDS


def main() -> None:
    assert sys.platform == "linux"
    import fcntl
    import resource

    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
    room, log_path, rows = json.loads(sys.stdin.readline())
    leased: dict[int, File] = {}
    refused = []
    for file in map(File._make, rows):
        # Some descriptors stay free for the copying itself.
        descriptor = take_lease(file) if len(leased) < most_files - 16 else None
        if descriptor is None:
            refused.append(file.target)
        else:
            leased[descriptor] = file
    print(json.dumps(refused), flush=True)
    while True:
        signal.sigwait([signal.SIGIO])
        for descriptor in [d for d in leased if fcntl.fcntl(d, fcntl.F_GETLEASE) != fcntl.F_WRLCK]:
            file = leased.pop(descriptor)
            if file.size <= room and fill(descriptor, file):
                room -= file.size
            else:
                os.ftruncate(descriptor, 0)
                with open(log_path, "a", encoding="ascii") as log:
                    print(json.dumps(file.target), file=log)
            os.close(descriptor)


if __name__ == "__main__":
    main()
