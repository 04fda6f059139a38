"""How soon dtkit and robomimic's BC-RNN reach 70% on human Square, on one core each.

    python scripts/race.py runs/data/square-human.hdf5

Times are the processor's, for training alone. BC-RNN stops at 70%, or once it has had ten times dtkit's time.
"""

import argparse
import tempfile
import time

import torch

import dtkit as dt
from dtkit.study import bc_rnn
from dtkit.study.plans import BC_RNN

GOAL = 0.7
SEED = 10
EPISODES = 50


def ours(data: dt.Dataset) -> float:
    """The default's learning rate decays over its steps, so each length is a run of its own."""
    for steps in (1000, 1500, 2000, 3000, 5000, 8000):
        with tempfile.TemporaryDirectory() as folder:
            start = time.process_time()
            policy = dt.train(data, dt.Config(steps=steps, seed=SEED), folder, device="cpu")
            seconds = time.process_time() - start
        result = dt.evaluate(policy, episodes=EPISODES, seed=SEED)
        print(f"dtkit, {steps} steps, {seconds:.0f} s: {result.success_text}", flush=True)
        if result.success_rate >= GOAL:
            return seconds
    raise SystemExit("dtkit did not reach the goal.")


def theirs(data: dt.Dataset, unit: float) -> None:
    trainer = bc_rnn.Trainer(data, dt.Config(**BC_RNN, seed=SEED), "cpu", cache="all")
    seconds, steps = 0.0, 0
    with trainer.training() as take:
        for times in (5, 10):
            start = time.process_time() - seconds
            while (seconds := time.process_time() - start) < times * unit:
                take(20)
                steps += 20
            result = bc_rnn.evaluate(trainer.model, data, EPISODES, SEED, None)
            print(f"BC-RNN, {steps} steps, {seconds:.0f} s: {result.success_text}", flush=True)
            if result.success_rate >= GOAL:
                return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", nargs="?", default="robomimic/square-ph")
    torch.set_num_threads(1)
    square = dt.relabel(dt.load(parser.parse_args().dataset), dt.SuccessBonus())
    theirs(square, ours(square))
