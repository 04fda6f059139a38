"""The method, opened up: what the model is given, what it answers, and where its episodes go wrong."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from IPython.display import HTML, display
from jaxtyping import Float

from dtkit.data.dataset import Dataset, with_reward
from dtkit.data.rollouts import episode_seeds
from dtkit.method.batches import Batch, Buffer
from dtkit.method.conditions import Advantage, Pace
from dtkit.method.config import Config
from dtkit.method.model import DecisionTransformer, attend
from dtkit.method.recipe import settle
from dtkit.offline import action_names
from dtkit.policy import Policy
from dtkit.records.columns import ACTION
from dtkit.records.episodes import Episode
from dtkit.run.preparing import prepare, problem_of, with_films
from dtkit.run.results import Result, score
from dtkit.show import markup
from dtkit.show.figures import Figure, apart, panels, series
from dtkit.show.palette import GREEN, GREY, colours
from dtkit.support.devices import CPU, seeded
from dtkit.support.errors import DtkitError, check_choice

DRAWS = 64  # of the loss's noise
CLIPS = 3  # of failures


class Window(NamedTuple):
    steps: pd.DataFrame  # what the model is given, one row a step, in the data's units
    actions: pd.DataFrame  # the chunk that it must predict
    condition: Float[np.ndarray, "step condition"]  # what the return to go becomes
    features: Float[np.ndarray, "step feature"]  # what the observation becomes
    tokens: Float[np.ndarray, "token width"]
    predicted: pd.DataFrame  # its likeliest chunk
    loss: float


def _batch_at(model: DecisionTransformer, data: Dataset, index: int, step: int, copies: int) -> Batch:
    (episode,) = with_films(data[[index]], model)
    check_choice("step", step, range(len(episode)))
    device = model.device
    buffer = Buffer([episode], np.ones(1), model.problem, device)
    batch = buffer.batch(torch.full([copies], step, device=device), model.config.context, model.config.chunk)
    return model.completed(batch, buffer)


def _untrained(data: Dataset, config: Config) -> DecisionTransformer:
    problem = problem_of(data)
    config = settle(config, data, problem)
    with seeded(CPU, config.seed):
        model = DecisionTransformer(config, problem)
    if model.encoder:
        model.encoder.fetch()
    prepare(data, model, CPU)
    return model


@torch.no_grad()
def training_window(data: Dataset, model: Config | Policy, episode: int, step: int) -> Window:
    """The window that ends at a step, as a trained policy sees it or, given a config, an untrained one."""
    data = with_reward(data)
    network = (model.model if isinstance(model, Policy) else _untrained(data, model)).eval()
    batch = _batch_at(network, data, episode, step, DRAWS)
    window, length = batch.window, min(step + 1, network.config.context)
    states = network.states(window)
    condition = network.condition(window, states)
    tokens = network.tokens(condition, states, network.inputs.previous(window), window.time)
    names = data.spec.names(network.problem.observations)
    with seeded(states.device, 0):
        loss, _ = network.objective(batch)

    def first(values: torch.Tensor, count: int = length) -> np.ndarray:
        return values[0, :count].cpu().numpy()

    def chunk(values: torch.Tensor) -> pd.DataFrame:
        rows = first(values, len(data[episode]) - step)
        return pd.DataFrame(
            rows, pd.RangeIndex(step, step + len(rows), name="Step"), action_names(data.spec, network.problem)
        )

    predicted = network.act(window)
    if (hand := network.inputs.hand) and batch.hands is not None:  # as they would be followed along the recorded path
        planned_at = hand.body.pose(window.observation[:, -1:])
        predicted = network.inputs.followed(predicted, planned_at, batch.hands[:, length - 1])
    numbers = first(window.observation)[:, : network.problem.observations]
    steps = pd.DataFrame(numbers, pd.Index(first(window.time), name="Step"), names)
    steps.insert(0, "Return to go", first(window.return_to_go))
    return Window(
        steps=steps,
        actions=chunk(batch.actions[:, length - 1]),
        condition=first(condition),
        features=first(states),
        tokens=first(tokens, length * network.tokens.stride),
        predicted=chunk(predicted),
        loss=float(loss),
    )


@torch.no_grad()
def attention(data: Dataset, policy: Policy, episode: int, step: int) -> Figure:
    """How much each token of a window looks at each other, in every layer. The heads are averaged."""
    model = policy.model.eval()
    if model.backbone in model.own:
        raise DtkitError("attention() draws dtkit's own transformer, and this policy has a backbone of yours.")
    window = _batch_at(model, with_reward(data, policy.rule), episode, step, 1).window
    states = model.states(window)
    tokens = model.tokens(model.condition(window, states), states, model.inputs.previous(window), window.time)
    parts = [""] if model.tokens.stride == 1 else [", return", ", state", ", action"]
    names = [f"Step {time}{part}" for time in window.time[0].unique().tolist() for part in parts][: tokens.shape[1]]
    tokens = tokens[:, : len(names)]
    blocks: list[Any] = list(model.backbone.children())
    figure = panels(
        *[(f"The token that is looked at, in layer {1 + layer}", "") for layer in range(len(blocks))],
        height=150,
    )
    for row, block in enumerate(blocks, 1):
        query, key = map(block.by_head, block.query_key(block.norm1(tokens)).chunk(2, -1))
        each = torch.eye(len(names), device=tokens.device).expand(*query.shape[:2], -1, -1)
        weights = attend(query, key, each, 0)[0].mean(0).cpu().numpy()
        looks = {"zmin": 0, "zmax": 1, "colorscale": [(0, "rgba(0,158,115,0)"), (1, GREEN)], "showscale": False}
        figure.add_heatmap(z=weights, x=names, y=names, texttemplate="%{z:.0%}", **looks, row=row, col=1)
        tokens = block(tokens)
    return figure.update_xaxes(showgrid=False).update_yaxes(autorange="reversed", showgrid=False)


def asking_loop(policy: Policy, data: Dataset, steps: int = 4) -> pd.DataFrame:
    """The first steps of a rollout at the default target or, with no simulator, of the best recording."""
    episode = data[int(data.returns.argmax())]
    target = policy.default_target if policy.engines else episode.total
    if policy.engines:
        (result,) = score(policy, [target], episode_seeds("evaluation", 0, 1), horizon=steps)
        episode = result.episodes[0]
    rewards = episode.rewards[:steps]
    left = target - rewards.cumsum()
    first = data.column_names[ACTION][0]
    columns = {"Asked for": left + rewards, f"Acted: {first}": episode.actions.reshape(len(episode), -1)[:steps, 0]}
    return pd.DataFrame(columns | {"Earned": rewards, "Left to earn": left}).rename_axis("Step")


@torch.no_grad()
def condition_working(
    policy: Policy, data: Dataset, episode: int, step: int, targets: Mapping[str, float]
) -> pd.DataFrame:
    """From the return to go to what the model is told, a line at a time, at one recorded step and for each target."""
    model, condition = policy.model.eval(), policy.model.condition
    window = _batch_at(model, data, episode, step, len(targets)).window
    extra = torch.tensor([target - data[episode].total for target in targets.values()], device=model.device)
    window = window._replace(return_to_go=window.return_to_go + extra[:, None].float())
    states = model.states(window)
    lines = {"Return to go, R": window.return_to_go}
    if isinstance(condition, Pace) and model.problem.ends_at_goal:
        lines["With the clock taken out: R + k t"] = window.return_to_go + condition.step_cost * window.time
        lines[f"Shortfall from the data's best, {condition.best:.2f}"] = condition.shortfall(window)
        lines[f"Pace: -log(1 + shortfall / {condition.unit:.2f})"] = condition.raw_pace(window)
    if isinstance(condition, Pace):
        lines["The pace, standardised"] = condition.pace(window)
    if isinstance(condition, Advantage):
        lines["The usual pace from this state"] = condition.quantiles(states)[..., 1]
        lines["Their difference"] = condition.pace(window) - lines["The usual pace from this state"]
    told = condition(window, states).unbind(-1)
    names = ["Told: succeed (1) or fail (-1)", "Told: how quickly"] if len(told) == 2 else ["Told"]
    lines |= zip(names, told, strict=True)
    if condition.can_slow:
        lines["The speed at which its plan is played"] = condition.speed(window, states)
    return pd.DataFrame({name: values[:, -1].cpu().numpy() for name, values in lines.items()}, list(targets)).T


def _neighbours(model: DecisionTransformer, data: Dataset, state: np.ndarray, count: int) -> list[np.ndarray]:
    """What was done next, in the episodes that come nearest to `state`. A hand's actions are given as its goals."""
    spread = np.concatenate([episode.observations for episode in data[:: 1 + len(data) // 500]]).std(0) + 1e-6
    distances = [np.linalg.norm((episode.observations - state) / spread, axis=1) for episode in data]
    chunks = []
    for index in np.argsort([each.min() for each in distances])[:count]:
        start = distances[index].argmin()
        steps = slice(start, start + model.config.chunk)
        actions, seen = model.problem.vectors(data[index].actions[steps]), torch.tensor(data[index].observations[steps])
        hands = model.inputs.hand.body.pose(seen) if model.inputs.hand else None
        chunks.append(model.inputs.goals(torch.tensor(actions), seen[0], hands).numpy())
    return chunks


@torch.no_grad()
def action_samples(
    policy: Policy, data: Dataset, episode: int, step: int, targets: Mapping[str, float], count: int = 12
) -> Figure:
    """The chunks that the policy samples at one recorded step, for each target, and those of the nearest episodes."""
    model, recorded = policy.model.eval(), data[episode]
    window = _batch_at(model, data, episode, step, count).window
    problem, device = model.problem, model.device
    nearest = _neighbours(model, data, recorded.observations[step], count)
    chunks = {"Demonstrators, nearby": nearest}
    for name, target in targets.items():
        asked = window._replace(return_to_go=window.return_to_go + target - recorded.total)
        with seeded(device, 0):
            noise = torch.randn(count, model.head.noise_size, device=device) if hasattr(model.head, "sample") else None
            sampled = policy.plan(asked, torch.full((count,), float(target), device=device), noise, 1).cpu().numpy()
        chunks[name] = list(problem.vectors(sampled.argmax(-1) + problem.first_choice) if problem.discrete else sampled)

    liveliest = np.sort(np.argsort(-np.concatenate(nearest).var(0))[:3])
    figure = panels(*(("Steps ahead", action_names(data.spec, problem)[part]) for part in liveliest), height=190)
    looks = {"mode": "lines" if policy.config.chunk > 1 else "markers", "line_width": 1.2, "opacity": 0.7}
    for name, colour in ({"Demonstrators, nearby": GREY} | colours(targets)).items():
        ahead = apart([np.arange(len(each)) for each in chunks[name]])
        for row, part in enumerate(liveliest, 1):
            values = apart([each[:, part] for each in chunks[name]])
            figure.add_scatter(x=ahead, y=values, **looks, **series(name, colour, row))
    return figure


def failures(results: Mapping[str, Result]) -> pd.DataFrame:
    """Show how many episodes of each result fail at each stage, with clips of some. Returns the counts."""
    first = next(iter(results.values())).episodes
    counts = pd.DataFrame(0, list(results), list(first.spec.task.stages(first[0])))
    examples: dict[str, Episode] = {}
    for name, result in results.items():
        for episode in result.episodes:
            if not episode.success and (result.has_success or episode.terminated):
                stage = next(stage for stage, passed in first.spec.task.stages(episode).items() if not passed)
                counts.loc[name, stage] += 1
                examples.setdefault(f"{name}: {stage}", episode)
    counts.insert(0, "Episodes", [len(result.episodes) for result in results.values()])
    display(markup.table(counts.rename_axis("Failures by stage")))
    labels = list(examples)[:CLIPS]
    clips = [markup.watch(Dataset([examples[label]], first.spec), labels=[label]).data for label in labels]
    if clips:
        display(HTML(" ".join(dict.fromkeys(clips))))  # a note that there is no video stands once
    return counts
