import gc
import os
import signal
import threading

import psutil
import pytest

import dtkit as dt

pytestmark = pytest.mark.slow


def assert_flat(work):
    """A fifth of the work fills the caches, and the rest must add nothing."""

    def usage():
        gc.collect()
        process = psutil.Process()
        return process.memory_info().rss / 2**20, process.num_threads(), process.num_fds(), len(process.children())

    work(0)
    memory, *counts = usage()
    for part in range(1, 5):
        work(part)
    later, *later_counts = usage()
    assert later < memory + 40
    assert all(now <= before for now, before in zip(later_counts, counts, strict=True))


def test_500_slider_moves(lift_policy):
    widget = dt.slider(lift_policy, horizon=1)

    def move(part):
        for target in range(100 * part, 100 * part + 100):
            widget.slider.value = target

    assert_flat(move)
    assert widget.card.cache_info().misses >= 500


def test_10_000_episodes(lift_policy):
    assert_flat(lambda part: [dt.evaluate(lift_policy, None, 100, 20 * part + turn, horizon=1) for turn in range(20)])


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
