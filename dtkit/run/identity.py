"""A stored result is known by what made it. A user's code is known by a short trial, which errs toward a new result."""

import copy
import hashlib
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import torch

from dtkit.method.batches import Batch
from dtkit.method.inputs import Steps
from dtkit.method.model import DecisionTransformer
from dtkit.policy import Policy
from dtkit.records.episodes import Episode
from dtkit.records.rewards import describe_rule
from dtkit.support.devices import CPU, seeded
from dtkit.support.errors import DtkitError
from dtkit.support.files import digest
from dtkit.support.machine import versions
from dtkit.support.tracing import plain, trial_digest
from dtkit.tasks.gym import Gym
from dtkit.tasks.spec import Spec

TRIAL_STEPS = 20

Act = Callable[[Any, float], Any]  # from an observation and a reward to an action


def _rounded(values: Any) -> list[str]:
    """Coarsely, so that another processor's rounding is not taken for an edit."""
    numbers = np.asarray(values, float)
    return [f"{np.abs(numbers).sum():.3g}", f"{np.square(numbers).sum():.3g}"]


# Models


def _made_up_batch(model: DecisionTransformer) -> Batch:
    size, chunk = (2, model.config.context), model.config.chunk
    ramp = torch.linspace(-1, 1, size[0] * size[1] * model.inputs.observation_size).reshape(*size, -1)
    previous = torch.zeros(*size, model.problem.actions)
    window = Steps(ramp, previous, torch.ones(size), torch.arange(size[1]).expand(size))
    chunks, mask = torch.full((*size, chunk, model.problem.actions), 0.5), torch.ones(*size, chunk, dtype=torch.bool)
    ends = window.time % 2 == 1
    following = window._replace(observation=ramp / 2, time=window.time + 1)
    return Batch(window, chunks, mask, None, window.time, torch.ones(size), following, ends, ~ends)


@torch.no_grad()
def outputs(model: DecisionTransformer) -> list[float]:
    """A trained model's answer to a fixed input. Unlike a digest of its code, it outlives a new Python or a tidy-up."""
    model = copy.deepcopy(model).cpu().eval()
    window, chunks, mask, *_ = _made_up_batch(model)
    with seeded(CPU, 0):
        hidden = model.read(window)
        loss = model.head.loss(hidden, chunks, mask).mean()
        answers = [hidden[:, -1], model.head.act(hidden[:, -1]), loss]
        if model.method is not None:
            answers.append(model.act(window))
    return torch.cat([each.flatten() for each in answers]).tolist()


def model_digest(build: Callable[[], DecisionTransformer]) -> str:
    """Of building a user's model, one step's loss and gradients, and acting."""

    def trial() -> list[Any]:
        with seeded(CPU, 0):
            model = build()
            _, loss = model.train().objective(_made_up_batch(model))
            loss.backward()
        modules = [module for part in model.own for module in part.modules()]
        weights = [each for part in model.own for each in part.parameters()]
        settings = [{name: value for name, value in vars(each).items() if name[0] != "_"} for each in modules]
        gradients = [None if each.grad is None else float(each.grad.norm()) for each in weights]
        numbers = [loss.item(), outputs(model), [each for each in gradients if each]]
        return [*map(_rounded, numbers), list(map(repr, model.own)), settings, [each is None for each in gradients]]

    try:
        return trial_digest(trial)
    except (RuntimeError, TypeError, IndexError) as error:
        raise DtkitError(
            f"model= does not fit ({error}). A backbone maps (batch, token, width) to the same shape, and a head maps "
            "the width to a chunk of actions."
        ) from error


# Environments


def _is_users(spec: Spec) -> bool:
    task = spec.task
    return isinstance(task, Gym) and not str(task.registered and task.registered.entry_point).startswith("gymnasium.")


def _rollout_digest(spec: Spec, begin: Callable[[], Act], with_video: bool = False) -> str:
    from dtkit.tasks.finding import make_env  # a robot's computer has no simulators

    def trial() -> list[Any]:
        act, seen = begin(), []
        reward: Any = 0.0
        with make_env(spec) as env, seeded(CPU, 0):
            observation, _ = env.reset(seed=0)
            for _ in range(TRIAL_STEPS):
                observation, reward, terminated, truncated, _ = env.step(act(observation, reward))
                parts = observation.values() if isinstance(observation, dict) else [observation]
                seen.append(np.concatenate([*map(np.ravel, parts), [reward, terminated]]))
                if terminated or truncated:
                    break
        course = [len(seen), *_rounded(np.diff(seen, axis=0, prepend=0))]  # as one, or lengths would agree by chance
        return [course, with_video and _first_frame(spec)]

    return trial_digest(trial)


def _first_frame(spec: Spec) -> str | None:
    if isinstance(spec.task, Gym) and _is_users(spec):
        with suppress(Exception), spec.task.build(spec.engine(), 1, "rgb_array") as env:  # a clip says why it fails
            env.reset(seed=0)
            return hashlib.sha256(np.asarray(env.render(), np.uint8).tobytes()).hexdigest()
    return None


def environment_digest(spec: Spec, recorded: Episode) -> str:
    """Of a user's environment, as it takes that episode's first actions. dtkit's own tasks have none."""

    def begin() -> Act:
        actions = cycle(recorded.actions)
        return lambda observation, reward: next(actions)

    return _rollout_digest(spec, begin) if _is_users(spec) else ""


def arguments_digest(spec: Spec) -> str:
    """What tells a variant of a user's environment, such as a `partial` makes, from an edit to it."""
    make = getattr(spec.task, "make", None)
    if isinstance(make, partial):
        return digest(plain([make.args, make.keywords]))
    return digest(plain(inspect.getclosurevars(make).nonlocals)) if inspect.isfunction(make) else ""


def code_digest(policy: Policy, *, with_video: bool = False) -> str:
    """Of a user's environment, reward and model, as the policy acts. It is empty where all three are dtkit's."""
    if not (_is_users(policy.spec) or policy.own is not None or describe_rule(policy.rule)["kind"] == "function"):
        return ""
    driven = policy.copy("cpu")
    driven.record = dict(policy.record)
    driven.record.pop("limits", None)  # a trial is never refused

    def begin() -> Act:
        driven.reset(seed=0)
        return driven.act

    return _rollout_digest(policy.spec, begin, with_video)


def behaviour_digest(policy: Policy, *, with_video: bool = False) -> str:
    """All that a policy's scores and clips depend on, besides their own options."""
    code = code_digest(policy, with_video=with_video)
    return digest([policy.fingerprint, policy.default_target, policy.horizon, policy.spec.describe(), code, versions()])


# Folders


def changes(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """Between two records, in words. What an older format did not record of the problem cannot have changed."""
    wanted = json.loads(json.dumps(wanted))
    problem = {name: value for name, value in wanted.pop("problem", {}).items() if name in stored.get("problem", ())}
    wanted = wanted.pop("config") | problem | wanted
    stored = stored["config"] | stored.get("problem", {}) | stored
    return [f"{name} was {stored.get(name)}, now {now}" for name, now in wanted.items() if stored.get(name) != now]
