"""Measure `review`: on real recordings that this script damages, and on rollouts whose outcome is known.

    python scripts/check_review.py damage FOLDER              # a LeRobot dataset, such as g1_forty
    python scripts/check_review.py outcomes DATA [TASK]       # a saved dataset, and its module:function

Seeds below 10 were used in tuning.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import stats

import dtkit as dt
from dtkit.support.naming import imported

DAMAGES = ("stall", "backwards", "early", "shake", "frozen")
WORDS = dict(zip(DAMAGES, ("stalls", "goes backwards", "ends early", "shakes", "frozen sensor"), strict=True))
ROLLOUTS, LABELS = 120, 20


def damaged(seen: np.ndarray, done: np.ndarray, kind: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each damage takes about a third of the episode."""
    steps, seen = np.arange(len(seen)), seen.copy()
    size = int(rng.uniform(0.25, 0.4) * len(steps))
    start = rng.integers(len(steps) // 5, len(steps) - size - len(steps) // 10)
    stop = start + size
    if kind == "frozen":
        column = rng.choice(np.argsort(-seen.std(0))[: seen.shape[1] // 3])
        seen[start:stop, column] = seen[start, column]
    if kind == "shake":
        done = done + 0.15 * done.std(0) * rng.normal(size=done.shape) * np.isin(steps, steps[start:stop])[:, None]
    orders = {
        "stall": np.r_[:start, [start] * size, start : len(steps)],
        "backwards": np.r_[:stop, stop:start:-1, start : len(steps)],
        "early": steps[:-size],
    }
    return seen[orders.get(kind, steps)], done[orders.get(kind, steps)]


def damage(data: dt.Dataset, seeds: range) -> None:
    found, named, firsts = Counter[str](), Counter[str](), []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        kinds = dict(zip(rng.choice(len(data), 10, replace=False), 2 * DAMAGES, strict=True))
        arrays = [(episode.observations, episode.actions) for episode in data]
        arrays = [damaged(*each, kinds[place], rng) if place in kinds else each for place, each in enumerate(arrays)]
        review = dt.review(dt.Dataset.from_arrays(*zip(*arrays, strict=True)))
        first = [place for place in review.doubt.nlargest(10).index if place in kinds]
        firsts.append(len(first))
        found.update(kinds[place] for place in first)
        named.update(kind for place, kind in kinds.items() if WORDS[kind] in review.reasons[place])
    print(f"Damaged episodes among the first ten: {firsts}, mean {np.mean(firsts):.1f}")
    print(f"Of {2 * len(seeds)} of each kind, among the first ten: {dict(found)}. Rightly named: {dict(named)}")


def auroc(scores: np.ndarray, truth: np.ndarray) -> float:
    return stats.mannwhitneyu(scores[truth], scores[~truth]).statistic / (truth.sum() * (~truth).sum())


def outcomes(rollouts: dt.Dataset, seeds: range) -> None:
    truth = np.array([episode.success for episode in rollouts])
    lengths = np.array([len(episode) for episode in rollouts])
    print(f"{truth.sum()} of {len(truth)} rollouts succeed")
    for name in ("Failures cut to the successes' lengths", "All cut to the same number of last steps"):
        rows = []
        for seed in seeds:
            rng = np.random.default_rng(seed)
            cuts = [slice(stop) for stop in np.where(truth, lengths, rng.choice(lengths[truth], len(truth)))]
            cuts = cuts if name.startswith("Failures") else [slice(-lengths.min(), None)] * len(truth)
            arrays = [(each.observations[cut], each.actions[cut]) for each, cut in zip(rollouts, cuts, strict=True)]
            data, order = dt.Dataset.from_arrays(*zip(*arrays, strict=True)), rng.permutation(len(truth))
            with tempfile.TemporaryDirectory() as folder:
                lines = [f"{place},{'success' if truth[place] else 'failure'},," for place in order[:LABELS]]
                (path := Path(folder) / "labels.csv").write_text("\n".join(["episode,label,start,stop", *lines]))
                chance = dt.review(data.with_labels(path)).chance.to_numpy()
            jerk = np.array([np.abs(np.diff(episode.actions, 2, axis=0)).mean() for episode in data])
            rest = order[LABELS:]
            right = ((chance[rest] > 0.5) == truth[rest]).mean()
            rows.append([auroc(chance[rest], truth[rest]), auroc(-jerk[rest], truth[rest]), right])
        ours, jerks, rights = np.array(rows).T
        print(f"{name}: AUROC {ours.mean():.3f} (lowest {ours.min():.3f}), jerk's {jerks.mean():.3f}", end="")
        print(f"; a chance above a half is right in {rights.mean():.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=["damage", "outcomes"])
    parser.add_argument("data")
    parser.add_argument("task", nargs="?")
    parser.add_argument("--seeds", type=int, nargs=2, default=[10, 20], help="the first, and the one after the last")
    arguments = parser.parse_args()
    data, seeds = dt.load(arguments.data, task=imported(arguments.task)), range(*arguments.seeds)
    if arguments.check == "damage":
        damage(data, seeds)
    else:  # a policy from few episodes fails often enough
        policy = dt.train(data[:20], dt.Config(steps=1500, seed=seeds[0]))
        outcomes(dt.evaluate(policy, episodes=ROLLOUTS, seed=seeds[0], horizon=260).episodes, seeds)
