"""Improving a policy in the simulator: explore, add the episodes to the data, train on, and keep the best round."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dtkit import formats, run_folder
from dtkit.data.dataset import Dataset, relabel, with_reward
from dtkit.errors import DtkitError, Interrupted, check_count
from dtkit.evaluation import check_policy, score
from dtkit.exploration import Plan, Row, explore, favoured
from dtkit.files import PathLike, atomic, cache_folder, digest, sole_writer, write_text
from dtkit.machine import versions
from dtkit.method.config import Config
from dtkit.policy import MEASURES, Policy
from dtkit.rollouts import episode_seeds
from dtkit.training import train

FORMAT = 1
STATE, EPISODES, ROUNDS = "practice.json", "episodes.hdf5", "rounds.csv"
MEANT = "round-{}-actions.npy"

UPDATES = (20, 8)  # in a round, for a policy that decides at every step and for one that takes chunks
TRAINING_SHARE = 0.25  # of the policy's own training steps, in each round
TARGET = 85  # the percentile of the favoured episodes' returns that becomes the default target


def is_no_worse(row: Row, given: Row) -> bool:
    """By return, and by success and score where the task has them: speed must not be bought with failures."""
    return not any(row[name] < given[name] for name in MEASURES if name in row)


def _pooled(first: Row, second: Row) -> Row:
    """Near its ceiling, success on one set of starts is too coarse to tell two policies apart."""
    return {name: (first[name] + second[name]) / 2 for name in MEASURES if name in first}


def _compare(policy: Policy, plan: Plan, starts: int, workers: int | None) -> Row:
    """The scores on one of two sets of starts, which nothing else uses."""
    seeds = episode_seeds("comparison", plan.seed, 2 * plan.episodes)[starts::2]
    (result,) = score(policy, [None], seeds, horizon=plan.horizon, workers=workers)
    lengths = [len(episode) for episode in result.episodes]
    return result.row() | {"mean_steps": float(np.mean(lengths)), "simulator_steps": sum(lengths)}


def _as_meant(practised: Dataset, rounds: int, run: Path) -> Dataset:
    """Noise leads to states that are worth knowing, but is not worth learning (DART: Laskey et al., 2017)."""
    meant = np.concatenate([np.load(run / MEANT.format(number + 1)) for number in range(rounds)])
    parts = np.split(meant, np.cumsum([len(episode) for episode in practised]))
    episodes = (replace(episode, actions=actions) for episode, actions in zip(practised, parts, strict=False))
    return Dataset(episodes, practised.spec, practised.rule)


def _train_on(policy: Policy, data: Dataset, latest: Dataset, config: Config, plan: Plan, run: Path) -> Policy:
    """`data` ends with the `latest` round."""
    favour = len(data) - len(latest) + favoured(latest, plan)
    return train(data, config, run, init=policy, model=policy.own, favour=favour, device=str(policy.device))


def _choose(policies: list[Policy], rows: list[Row], plan: Plan, workers: int | None) -> tuple[int, int]:
    """The round to keep, where 0 is the given policy, and the simulator steps that it took to be sure."""
    best = max((row for row in rows if is_no_worse(row, rows[0])), key=lambda row: row["return"])["round"]
    if best == 0:
        return 0, 0
    # The best of several is flattered by its starts, so it must win on others too.
    before, after = (_compare(policies[number], plan, 1, workers) for number in (0, best))
    holds = after["return"] >= before["return"] and is_no_worse(_pooled(after, rows[best]), _pooled(before, rows[0]))
    return best if holds else 0, before["simulator_steps"] + after["simulator_steps"]


def _read_state(run: Path, identity: dict[str, Any]) -> dict[str, Any]:
    if not (run / STATE).exists():
        if any(not path.name.startswith(".") for path in run.iterdir()):
            raise DtkitError(f"{run} holds files that improve() did not write. Choose a new or empty folder.")
        return {"format": FORMAT, "identity": identity, "rounds": []}
    try:
        state = json.loads((run / STATE).read_bytes())
        if state["format"] > FORMAT:
            raise DtkitError(f"{run} has format {state['format']}, and this dtkit reads {FORMAT}. Upgrade dtkit.")
        changed = [name for name, value in identity.items() if state["identity"].get(name) != value]
    except (ValueError, KeyError, TypeError) as error:
        raise DtkitError(f"{run / STATE} is damaged ({error!r}). Restore it, or choose another folder.") from error
    if changed:
        raise DtkitError(f"{run} holds practice with another {' and '.join(changed)}. Choose another folder.")
    return state


def _publish(chosen: Policy, run: Path, about: dict[str, Any]) -> None:
    """Make `run` that policy's run. Its record goes first and comes back last, so it never describes other weights."""
    record = run_folder.read_stored(chosen.run)
    (run / run_folder.RECORD).unlink(missing_ok=True)
    run_folder.save_checkpoint(replace(chosen, run=run), {})
    write_text(run / run_folder.RECORD, json.dumps(record | {"practice": about, "best": {}}))


@contextmanager
def _saying_where(state: dict[str, Any], rounds: int, run: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        done = max(len(state["rounds"]) - 1, 0)
        raise Interrupted(
            f"Practice stopped after {done} of {rounds} rounds. Run it again to go on in {run}."
        ) from None


def _check(policy: Policy, data: Dataset) -> None:
    check_policy(policy)
    if not policy.engines:
        raise DtkitError(
            f"improve() practises in a simulator, and the data of {policy.task!r} has none. "
            "Load it with task=, which names its environment, and train again."
        )
    if not isinstance(data, Dataset) or len(data) == 0 or data.spec.describe() != policy.spec.describe():
        raise DtkitError(f"improve() needs the data that the policy learned from, of {policy.spec}, not {data!r}.")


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
    """Practise in the folder `run`, going on from the rounds that it holds. The result is never the worse policy.

    A round makes `updates` to a correction of the actions. Policies are compared over `episodes` episodes.
    """
    _check(policy, data)
    if updates is None:
        updates = UPDATES[policy.config.execute > 1]
    for name, count in {"rounds": rounds, "updates": updates, "episodes": episodes}.items():
        check_count(name, count)
    plan = Plan(policy.config.seed if seed is None else seed, updates, episodes, horizon or policy.horizon)
    check_count("seed", plan.seed, 0)
    data = Dataset(with_reward(data, policy.rule), policy.spec, policy.rule)
    weights = run_folder.weights_hash(policy.model.state_dict())
    identity = {"policy": weights, "data": data.fingerprint, **vars(plan)}
    identity |= {"environment": policy.spec.edition} if policy.spec.edition else {}
    run = cache_folder() / "runs" / digest([identity, versions()]) if run is None else Path(run).expanduser()

    with sole_writer(run), _saying_where(state := _read_state(run, identity), rounds, run):
        if state.get("finished") != rounds or not (run / run_folder.RECORD).exists():
            _practise(policy, data, plan, rounds, run, state, workers)
    return run_folder.reopen(policy, run)


def _practise(
    given: Policy, data: Dataset, plan: Plan, rounds: int, run: Path, state: dict[str, Any], workers: int | None
) -> None:
    rows: list[Row] = state["rounds"]
    began = time.monotonic() - (rows[-1]["seconds"] if rows else 0)

    def note(policy: Policy, explored: int) -> None:
        row = _compare(policy, plan, 0, workers)
        row["simulator_steps"] += explored + (rows[-1]["simulator_steps"] if rows else 0)
        rows.append({"round": len(rows), **row, "seconds": time.monotonic() - began})
        write_text(run / STATE, json.dumps(state))

    if not rows:
        note(given, 0)
    practised = data[:0]
    if (run / EPISODES).exists():
        practised = Dataset(relabel(formats.read(run / EPISODES, None), given.rule), given.spec, given.rule)
    config = given.config
    if not run_folder.read_json(given.run).get("practice", {}).get("round"):  # or else it is a round's already
        steps = math.ceil(TRAINING_SHARE * config.steps)
        config = replace(config, steps=steps, learning_rate=config.learning_rate / 2, target_percentile=TARGET)
    policies = [given]
    for number in range(1, rounds + 1):
        if number < len(rows):
            policies.append(run_folder.reopen(given, run / f"round-{number}"))
            continue
        quality = f"round {number}"
        if not practised or practised[-1].quality != quality:
            latest, meant = explore(policies[-1], data, plan, number, rows[-1], workers)
            with atomic(run / MEANT.format(number)) as draft:
                np.save(draft, meant)
            practised += latest
            practised.save(run / EPISODES, overwrite=True)
        latest, config = practised.filter(quality=quality), replace(config, seed=plan.seed + number)
        lessons = data + _as_meant(practised, number, run)
        policies.append(_train_on(policies[-1], lessons, latest, config, plan, run / f"round-{number}"))
        note(policies[-1], sum(map(len, latest)))

    best, checking = _choose(policies, rows[: rounds + 1], plan, workers)
    table = pd.DataFrame(rows[: rounds + 1])
    spent = int(table.simulator_steps.iloc[-1]) + checking
    write_text(run / ROUNDS, table.assign(kept=table["round"] == best).to_csv(index=False))
    about = {"round": best, "simulator_steps": spent, "seconds": time.monotonic() - began, "data": data.fingerprint}
    _publish(policies[best], run, about)
    write_text(run / STATE, json.dumps(state | {"finished": rounds}))
