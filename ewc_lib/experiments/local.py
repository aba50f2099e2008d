"""Running trials in processes on this machine."""

import ctypes
import multiprocessing
import os
import platform
import signal
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import wait
from typing import Any, cast

from ewc_lib.experiments.trial import Job, Kind, execute

ATTEMPTS = 3
SPINS = "20000"  # by default an idle OpenMP thread spins for milliseconds, on an emulator's core
_FILES = ("checkpoint", "kept")  # large, so sent as they are: pickling would copy them


class LocalWorkers:
    """Up to ``count`` processes, started when needed and kept from one stage to the next.

    The pools of the standard library will not do: they carry no messages from a running task,
    and one killed worker hangs or breaks them.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._processes: dict[Any, Any] = {}  # by our end of the pipe

    def run(
        self, jobs: Sequence[Job], checkpoint: Callable[[Job], bytes]
    ) -> Iterator[tuple[Job, Kind, Any]]:
        """Yield the trials' messages. Each trial ends with one "done" or one "failed"."""
        waiting, deaths = deque(jobs), Counter[str]()
        busy: dict[Any, Job] = {}
        while waiting or busy:
            while waiting and len(busy) < self._count:
                job = waiting.popleft()
                idle = [pipe for pipe in self._processes if pipe not in busy]
                pipe = idle[0] if idle else self._start(job.threads)
                busy[pipe] = job
                try:
                    pipe.send(job)
                    pipe.send_bytes(checkpoint(job))
                except ConnectionError:
                    continue  # it has died, which the read below finds out
            for pipe in cast(list[Any], wait(list(busy))):
                job = busy[pipe]
                try:
                    kind, content = pipe.recv()
                    if kind in _FILES:
                        content = pipe.recv_bytes()
                except (EOFError, OSError):
                    status = self._stop(pipe)
                    deaths[job.key] += 1
                    if deaths[job.key] < ATTEMPTS:
                        waiting.appendleft(busy.pop(pipe))
                        continue
                    reason = f"Its worker died {ATTEMPTS} times (exit status {status})."
                    kind, content = "failed", (f"{reason} If memory ran out, lower --jobs.", "")
                if kind in ("done", "failed"):
                    del busy[pipe]
                yield job, kind, content
                del content

    def close(self) -> None:
        for pipe in list(self._processes):
            self._stop(pipe)

    def _start(self, threads: int) -> Any:
        context = multiprocessing.get_context("spawn")  # CUDA and OpenMP do not survive a fork
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, threads))
        process.start()
        theirs.close()
        self._processes[ours] = process
        return ours

    def _stop(self, pipe: Any) -> int:
        process = self._processes.pop(pipe)
        process.kill()
        process.join()
        pipe.close()
        return process.exitcode


def _serve(pipe: Any, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the runner, which stops us
    threading.Thread(target=_die_with_runner, daemon=True).start()
    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = str(threads)
    os.environ.setdefault("GOMP_SPINCOUNT", SPINS)
    keep_freed_memory()

    def send(kind: Kind, content: Any) -> None:
        pipe.send((kind, None if kind in _FILES else content))
        if kind in _FILES:
            pipe.send_bytes(content)

    try:
        while True:
            pipe.send(execute(pipe.recv(), pipe.recv_bytes(), send))
    except (EOFError, ConnectionError):
        return


def _die_with_runner() -> None:
    runner = multiprocessing.parent_process()
    if runner:
        runner.join()
        os._exit(1)


def keep_freed_memory() -> None:
    """Stop glibc from handing large buffers back to the kernel, to fault them in at every step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
