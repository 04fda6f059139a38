import gc
import os
import signal
import threading

import psutil
import pytest

import dtkit as dt
from dtkit.show.backlog import Job
from dtkit.show.scrubber import SLOTS
from dtkit.support.workers import Pool

pytestmark = pytest.mark.slow


def usage():
    gc.collect()
    process = psutil.Process()
    return process.memory_info().rss / 2**20, process.num_threads(), process.num_fds(), len(process.children())


def slider_moves(policy):
    widget, seen = dt.slider(policy, horizon=1), []
    for target in range(500):
        widget._deliver(widget.backlog.make(Job("clip", float(target), 0)))  # the work of its worker, too
        seen += [usage()] if target in (99, 499) else []
    assert len(widget.cards) == SLOTS and widget.cards[499 % SLOTS]["value"] == 499
    return seen


def episodes(policy):
    seen = []
    for turn in range(100):
        dt.evaluate(policy, None, 100, turn, horizon=1)
        seen += [usage()] if turn in (19, 99) else []
    return seen


@pytest.mark.parametrize("work", [slider_moves, episodes], ids=["500 slider moves", "10,000 episodes"])
def test_long_use_stays_flat(work, lift_policy):
    """A fifth of the work fills the caches, and the rest must add nothing."""
    # In a process of its own: holes that other tests left in the heap would count as growth when refilled.
    with Pool(1, processes=True) as fresh:
        (memory, *counts), (later, *later_counts) = fresh.submit(0, work, lift_policy).result()
    assert later < memory + 40
    assert all(now <= before for now, before in zip(later_counts, counts, strict=True))


def test_an_interrupted_evaluation_leaves_the_process_usable(lift_policy, request):
    # A shell's background job ignores SIGINT, where a kernel does not.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    before = dt.evaluate(lift_policy, episodes=3, horizon=5).returns.tolist()
    threads = set(threading.enumerate())
    (timer := threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))).start()
    with pytest.raises(KeyboardInterrupt):
        dt.evaluate(lift_policy, episodes=1000)
    timer.join()
    assert set(threading.enumerate()) <= threads
    assert dt.evaluate(lift_policy, episodes=3, horizon=5).returns.tolist() == before
