"""Improving a policy in the simulator: rounds of exploration, of which the best is kept."""

import time
from pathlib import Path

import numpy as np

from dtkit.data.dataset import Dataset, with_reward
from dtkit.data.rollouts import episode_seeds
from dtkit.policy import MEASURES, Policy
from dtkit.practice.correction import PractisedPolicy
from dtkit.practice.exploration import Plan, Row, explore, noise_deviation
from dtkit.practice.learner import Learner
from dtkit.run.folder import load_policy
from dtkit.run.identity import code_digest
from dtkit.run.practice_folder import PracticeFolder
from dtkit.run.results import check_policy, score
from dtkit.support.devices import seeded
from dtkit.support.errors import DtkitError, check_count, interruptible
from dtkit.support.files import PathLike, cache_folder, digest, sole_writer
from dtkit.support.machine import versions

UPDATES = (30, 12)  # in a round, for a policy that decides at every step and for one that takes chunks


def is_no_worse(row: Row, given: Row) -> bool:
    """By return, and by success and score where the task has them: speed must not be bought with failures."""
    return not any(row[name] < given[name] for name in MEASURES if name in row)


def _pooled(first: Row, second: Row) -> Row:
    """Near its ceiling, success on one set of starts is too coarse to tell two policies apart."""
    return {name: (first[name] + second[name]) / 2 for name in MEASURES if name in first}


def _starts(plan: Plan, which: int) -> range:
    """One of three sets, which nothing else uses."""
    return episode_seeds("comparison", plan.seed, 3 * plan.episodes)[which::3]


def _compare(policy: Policy, plan: Plan, starts: int, workers: int | None) -> Row:
    (result,) = score(policy, [None], _starts(plan, starts), horizon=plan.horizon, workers=workers)
    lengths = [len(episode) for episode in result.episodes]
    return result.row() | {"mean_steps": float(np.mean(lengths)), "simulator_steps": sum(lengths)}


def _choose(
    given: Policy, policy: PractisedPolicy, folder: PracticeFolder, rows: list[Row], plan: Plan, workers: int | None
) -> tuple[int, int]:
    """The round to keep, which `policy` becomes, or 0 for the given one. With the steps that it took to be sure."""
    best = max((row for row in rows if is_no_worse(row, rows[0])), key=lambda row: row["return"])["round"]
    if best == 0:
        return 0, 0
    folder.restore_round(policy, best)
    # The best of several is flattered by its starts, so it must win on others too.
    before, after = (_compare(each, plan, 1, workers) for each in (given, policy))
    holds = after["return"] >= before["return"] and is_no_worse(_pooled(after, rows[best]), _pooled(before, rows[0]))
    return best if holds else 0, before["simulator_steps"] + after["simulator_steps"]


def _calibrate(policy: PractisedPolicy, plan: Plan, workers: int | None) -> int:
    """Measure what each strength earns, at the horizon that the policy keeps. Returns the steps that it took."""
    seeds = _starts(plan, 2)[: max(2, plan.episodes // 4)]
    results = score(policy, policy.correction.returns.tolist(), seeds, workers=workers, label="Measuring")
    policy.correction.calibrate(np.array([result.returns for result in results]))
    return sum(len(episode) for result in results for episode in result.episodes)


def _wrapped(given: Policy, data: Dataset, plan: Plan) -> tuple[PractisedPolicy, Learner]:
    """A copy that has a correction. One that has practised before goes on with its own."""
    policy, model = given.copy(), given.model
    with seeded(model.device, plan.seed):
        if not isinstance(policy, PractisedPolicy):
            policy = PractisedPolicy.around(policy)
            deviation = noise_deviation(model, data[:: 1 + len(data) // 200])
            policy.correction.begin(deviation, given.target_range[0], given.default_target)
        return policy, Learner(policy.correction, model.problem.actions, model.config.execute)


def _check(policy: Policy, data: Dataset) -> None:
    check_policy(policy)
    if not policy.engines:
        raise DtkitError(
            f"improve() practises in a simulator, and the data of {policy.task!r} has none. "
            "Load it with task=, which names its environment, and train again."
        )
    if not isinstance(data, Dataset) or len(data) == 0 or (data.task, data.keys) != (policy.task, policy.keys):
        raise DtkitError(f"improve() needs the data that the policy learned from, of {policy.spec}, not {data!r}.")


def _next_seed(policy: Policy) -> int:
    """A policy that practises again must not meet the starts that it learned from, or those that chose it."""
    earlier = policy.record.get("practice", {})
    return earlier["seed"] + 1 if "seed" in earlier else policy.config.seed


def improve(
    policy: Policy,
    data: Dataset,
    rounds: int = 5,
    run: PathLike | None = None,
    *,
    seed: int | None = None,
    updates: int | None = None,
    episodes: int = 100,
    horizon: int | None = None,
    workers: int | None = None,
) -> Policy:
    """Practise in the folder `run`, going on from the rounds that it holds.

    A round makes `updates` to a correction of the actions. It is kept only if it does better over `episodes` episodes.
    """
    _check(policy, data)
    if updates is None:
        updates = UPDATES[policy.config.execute > 1]
    for name, count in {"rounds": rounds, "updates": updates, "episodes": episodes}.items():
        check_count(name, count)
    plan = Plan(_next_seed(policy) if seed is None else seed, updates, episodes, horizon or policy.horizon)
    check_count("seed", plan.seed, 0)
    data = Dataset(with_reward(data, policy.rule), policy.spec, policy.rule)
    identity = {"policy": policy.fingerprint, "data": data.fingerprint, **vars(plan)}
    if code := code_digest(policy):
        identity["environment, reward or model"] = code
    run = cache_folder() / "runs" / digest([identity, versions()]) if run is None else Path(run).expanduser()

    with sole_writer(run):
        folder = PracticeFolder(run, identity)
        rounds = max(rounds, len(folder.rows) - 1)  # asking for fewer must not lose the better policy of more

        def where() -> str:
            done = max(len(folder.rows) - 1, 0)
            return f"Practice stopped after {done} of {rounds} rounds. Run it again to go on in {run}."

        if not folder.is_finished(rounds):
            with interruptible(where):
                _practise(policy, data, plan, rounds, folder, workers)
    return load_policy(run, reward=policy.rule, model=policy.own, task=policy.spec, device=str(policy.model.device))


def _practise(
    given: Policy, data: Dataset, plan: Plan, rounds: int, folder: PracticeFolder, workers: int | None
) -> None:
    policy, learner = _wrapped(given, data, plan)
    folder.resume(policy, learner)
    rows = folder.rows
    began = time.monotonic() - (rows[-1]["seconds"] if rows else 0)

    def scored(policy: Policy, explored: int) -> Row:
        row = _compare(policy, plan, 0, workers)
        row["simulator_steps"] += explored + (rows[-1]["simulator_steps"] if rows else 0)
        return {"round": len(rows), **row, "seconds": time.monotonic() - began}

    if not rows:
        folder.add_row(scored(given, 0))
    while len(rows) <= rounds:
        latest, explored = explore(policy, learner, plan, rows, workers)
        folder.add_round(scored(policy, explored), latest, policy, learner)

    best, steps = _choose(given, policy, folder, rows, plan, workers)
    steps += rows[-1]["simulator_steps"] + (_calibrate(policy, plan, workers) if best else 0)
    about = {"round": best, "simulator_steps": steps, "seconds": time.monotonic() - began}
    folder.publish(policy if best else given, rounds, about | {"seed": plan.seed, "data": data.fingerprint})
