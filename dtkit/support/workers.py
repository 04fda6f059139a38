"""The one worker pool, for environments, training runs and a study's cells."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from typing import Any, Self, TypeVar

import loky

from dtkit.support.files import discard_open_drafts

Job = TypeVar("Job")


def _exit_with(parent: int) -> None:
    """A parent that is killed cannot stop its workers, so they watch it. An interruption is the parent's to handle."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        discard_open_drafts()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Pool:
    """Numbered workers, so that each can keep state between calls and a crash costs only its own job."""

    def __init__(self, size: int, *, processes: bool) -> None:
        self.processes = processes
        self.workers = [self._start() for _ in range(size)]

    def _start(self) -> Executor:
        if not self.processes:
            return ThreadPoolExecutor(1)
        warnings.filterwarnings("ignore", "A worker .* memory", module="loky")  # it takes a larger dataset for a leak
        return loky.ProcessPoolExecutor(1, initializer=_exit_with, initargs=[os.getpid()], env={"DTKIT_QUIET": "1"})

    def submit(self, worker: int, function: Callable[..., Any], *arguments: Any) -> Future:
        return self.workers[worker].submit(function, *arguments)

    def run(self, functions: Sequence[Callable[[Job], Any]], jobs: Iterable[Job]) -> Iterator[tuple[Job, Future]]:
        """Give each job to the next idle worker, and yield it with its outcome. Workers take `functions` in turn."""
        waiting = list(jobs)[::-1]
        idle = list(range(len(self.workers)))
        running: dict[Future, tuple[int, Job]] = {}
        while waiting or running:
            while waiting and idle:
                worker, job = idle.pop(), waiting.pop()
                running[self.submit(worker, functions[worker % len(functions)], job)] = worker, job
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker, job = running.pop(future)
                if isinstance(future.exception(), BrokenExecutor):
                    self.workers[worker] = self._start()
                idle.append(worker)
                yield job, future

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        for worker in self.workers:
            if isinstance(worker, loky.ProcessPoolExecutor):
                worker.shutdown(kill_workers=error is not None)  # checkpoints let the next call go on
            else:
                worker.shutdown()
