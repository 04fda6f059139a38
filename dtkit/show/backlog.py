"""A slider's cards, made one at a time behind the notebook's back, and kept on disk."""

import json
import operator
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from dtkit.support.errors import DtkitError
from dtkit.support.files import write_text
from dtkit.support.workers import Pool

Card = dict[str, Any]  # slider.js lists what it may hold


class Job(NamedTuple):
    kind: str  # clip, spread or demonstration
    value: float
    seed: int


Work = Callable[[Job], Callable[[], Card]]  # gives a call that another process can make


@cache
def _worker() -> Pool:
    """A process. On a thread, a rollout would reseed torch under whatever the notebook is training."""
    return Pool(1, processes=True)


def _in_the_worker(call: Callable[[], Card]) -> Card:
    ((_, outcome),) = _worker().run([operator.call], [call])
    return outcome.result()


class Backlog:
    def __init__(self, work: Work, folder: Path | None, deliver: Callable[[Card], None]) -> None:
        self.work = work
        self.folder = folder
        self.deliver = deliver
        self.waiting: list[Job] = []
        self.lock = threading.Lock()
        self.thread: threading.Thread | None = None

    def _path(self, job: Job) -> Path | None:
        return self.folder and self.folder / "{}-{!r}-{}.json".format(*job)

    def kept(self, job: Job) -> Card | None:
        with suppress(OSError, ValueError, TypeError):  # a damaged one is made again
            if path := self._path(job):
                return json.loads(path.read_bytes()) | job._asdict()
        return None

    def make(self, job: Job, run: Callable[[Callable[[], Card]], Card] = operator.call) -> Card:
        if card := self.kept(job):
            return card
        card = run(self.work(job))
        if (path := self._path(job)) and "fault" not in card:
            with suppress(DtkitError):  # a run's folder may be read-only
                write_text(path, json.dumps(card))
        return card | job._asdict()

    def replace(self, jobs: Iterable[Job]) -> None:
        """Do these next, in order, in place of what was waiting. So quick dragging queues nothing."""
        with self.lock:
            self.waiting = list(jobs)
            if self.thread is None:
                self.thread = threading.Thread(target=self._work_through, daemon=True)
                self.thread.start()

    def _next(self, done: Job | None) -> Job | None:
        with self.lock:
            self.waiting = [job for job in self.waiting if job != done]
            if self.waiting:
                return self.waiting[0]
            self.thread = None
            return None

    def _work_through(self) -> None:
        job = None
        while job := self._next(job):
            try:
                card = self.make(job, _in_the_worker)
            except Exception as error:  # nobody reads this thread's errors, so the page shows them
                card = {"fault": str(error) or repr(error), **job._asdict()}
            self.deliver(card)
