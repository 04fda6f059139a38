"""The Decision Transformer: inputs and a condition, tokens, a causal transformer, and a head."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from dtkit.method.batches import Batch, Buffer, Places, augmented, noisy
from dtkit.method.conditions import CONDITIONS, Condition, RewardEstimate, Values
from dtkit.method.config import Config
from dtkit.method.heads import Float32Linear, Flow, Hidden, Noise, build_head, two_layers
from dtkit.method.inputs import Chunks, Inputs, Standardise, States, Steps, last_step
from dtkit.method.own import OwnModel, own_parts
from dtkit.method.problem import Problem
from dtkit.method.sampling import best_episodes
from dtkit.method.speed import warped, with_pauses
from dtkit.method.vision import Encoder
from dtkit.records.episodes import Episode

RETRIES = 31  # draws of noise, for a rollout that is overdue
SAMPLES = 4096  # steps, for the statistics that follow the sampling

Vectors = Float[Tensor, "batch context size"]
Tokens = Float[Tensor, "batch token width"]
Heads = Float[Tensor, "batch head token size"]
Loss = Float[Tensor, ""]


def dropout(values: Tensor, rate: float) -> Tensor:
    """On a CPU, torch spends a whole random number on each value. Here one serves four."""
    if rate == 0:
        return values
    if values.device.type != "cpu":
        return functional.dropout(values, rate)
    words = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
    uniform = words.view(torch.int16)[: values.numel()].view(values.shape)
    kept = (uniform >= round((rate - 0.5) * 2**16)).view(torch.uint8)
    return values * (kept.to(values.dtype) / (1 - rate))


class JointTokens(nn.Module):
    """The paper's: one token a step, with a learned position in the window."""

    stride, offset = 1, 0

    def __init__(self, config: Config, sizes: Sequence[int], horizon: int) -> None:
        super().__init__()
        self.embed = two_layers(sum(sizes), config.width, config.width, first=True)
        self.position = nn.Parameter(0.02 * torch.randn(config.context, config.width))

    def forward(
        self, returns: Vectors, states: Vectors, previous: Vectors, time: Int[Tensor, "batch context"]
    ) -> Tokens:
        return self.embed(torch.cat([returns, states, previous], -1)) + self.position


class SeparateTokens(nn.Module):
    """The original's: return, state and action tokens, with the episode's timestep. The state's token acts."""

    stride, offset = 3, 1

    def __init__(self, config: Config, sizes: Sequence[int], horizon: int) -> None:
        super().__init__()
        self.embed = nn.ModuleList(Float32Linear(size, config.width) for size in sizes)
        self.time = nn.Parameter(0.02 * torch.randn(horizon, config.width))
        self.norm = nn.LayerNorm(config.width)

    def forward(
        self, returns: Vectors, states: Vectors, previous: Vectors, time: Int[Tensor, "batch context"]
    ) -> Tokens:
        # A step's action is the next step's previous one. The last wraps round, and is dropped unseen.
        parts = returns, states, previous.roll(-1, 1)
        tokens = torch.stack([embed(part) for embed, part in zip(self.embed, parts, strict=True)], 2)
        clock = functional.embedding(time.clamp(max=len(self.time) - 1), self.time)
        return self.norm(tokens + clock[:, :, None]).flatten(1, 2)[:, :-1]


def attend(query: Heads, key: Heads, value: Heads, rate: float) -> Heads:
    """Causal attention, with dropout on its weights."""
    if rate == 0 or query.device.type != "cpu":
        return functional.scaled_dot_product_attention(query, key, value, dropout_p=rate, is_causal=True)
    # With dropout, torch's own falls back on a CPU to float32 and to its slow random numbers.
    future = query.new_full((query.shape[2],) * 2, -torch.inf).triu(1)
    scores = (query @ key.mT) * query.shape[-1] ** -0.5 + future
    return dropout(scores.softmax(-1), rate) @ value


class Block(nn.Module):
    """Pre-norm causal attention, then a feed-forward layer four times as wide."""

    def __init__(self, config: Config, kept: slice = slice(None)) -> None:
        """It returns only the `kept` tokens, which spares the last block its work on those that do not act."""
        super().__init__()
        width = config.width
        self.kept = kept
        self.heads = config.heads
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.dropout = config.dropout
        self.query_key = nn.Linear(width, 2 * width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
        self.feed = two_layers(width, 4 * width, width)

    def by_head(self, values: Tokens) -> Heads:
        return values.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def forward(self, tokens: Tokens) -> Tokens:
        rate = self.dropout * self.training
        normed = self.norm1(tokens)
        mixed = self.value(normed)
        if tokens.shape[1] > 1:  # a lone token can only attend to itself
            query, key, value = map(self.by_head, (*self.query_key(normed).chunk(2, -1), mixed))
            mixed = attend(query, key, value, rate).transpose(1, 2).flatten(2)
        tokens = tokens[:, self.kept] + dropout(self.out(mixed[:, self.kept]), rate)
        return tokens + dropout(self.feed(self.norm2(tokens)), rate)


class DecisionTransformer(nn.Module):
    retries: Float[Tensor, "retry noise"]

    def __init__(
        self,
        config: Config,
        problem: Problem,
        own: OwnModel | None = None,
        condition: type[Condition] | None = None,
        encoder: type[Encoder] = Encoder,
    ) -> None:
        """`condition` and `encoder` are for a run that was stored with one that is no longer offered."""
        super().__init__()
        self.config = config
        self.problem = problem
        self.encoder = encoder(config, problem) if problem.cameras else None
        self.inputs = Inputs(config, problem, self.encoder.size if self.encoder else 0)
        kind = (condition or CONDITIONS[config.condition]) if config.use_return else Condition
        sizes = kind.size, self.inputs.size, problem.actions
        self.tokens = (JointTokens if config.tokens == "joint" else SeparateTokens)(config, sizes, problem.horizon)
        parts = own_parts(own, config, problem.actions, self.inputs.size)
        self.own = list(parts.values())
        self.acting = slice(self.tokens.offset, None, self.tokens.stride)
        kept = [slice(None)] * (config.layers - 1) + [self.acting]
        self.backbone = parts.get("backbone") or nn.Sequential(*(Block(config, each) for each in kept))
        self.norm = nn.LayerNorm(config.width)
        self.head: Any = parts.get("head") or build_head(config, problem)
        self.method: Any = parts.get("method")
        self.condition: Condition = kind(problem, self.inputs.size, config.width)
        self.is_warped = config.time_warp and bool(problem.action_kinds) and not self.inputs.has_pauses
        self.condition.can_slow = self.is_warped or self.inputs.has_pauses
        self.dense_reward = RewardEstimate(self.inputs.measured_size)
        # Fixed draws, so that ONNX needs none as an input.
        size = RETRIES, self.head.noise_size if isinstance(self.head, Flow) else 0
        draws = np.random.default_rng(0).standard_normal(size, np.float32)
        self.register_buffer("retries", torch.from_numpy(draws), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.norm.weight.device

    def forward(self, window: Steps, states: States, condition: Values) -> Hidden:
        """One feature vector a step, which has seen only that step and those before."""
        tokens = self.tokens(condition, states, self.inputs.previous(window), window.time)
        tokens = dropout(tokens, self.config.dropout * self.training)
        features = self.backbone(tokens)
        return self.norm(features[:, self.acting] if self.backbone in self.own else features)

    def states(self, window: Steps) -> States:
        return self.inputs.states(window.observation)

    @property
    def return_scale(self) -> Standardise:
        return self.condition.return_scale

    # Training

    def fit_statistics(self, buffer: Buffer, episodes: Sequence[Episode]) -> None:
        ends = buffer.finals[torch.as_tensor(best_episodes(episodes, self.problem))]
        window, chunks, _, hands, *_ = buffer.batch(buffer.spread(SAMPLES), 1, self.config.chunk)
        self.inputs.fit(window.observation[:, 0], chunks[:, 0], None if hands is None else hands[:, 0], ends)
        self.cover(buffer)
        self.condition.fit(buffer.steps, episodes)
        if hasattr(self.head, "fit"):
            self.head.fit(self.inputs.encode(chunks, window.observation, hands)[:, 0])

    def cover(self, buffer: Buffer) -> None:
        """The statistics that fine-tuning fits again, since no weight depends on them."""
        is_good = buffer.good_steps > 0
        self.inputs.cover(buffer.steps.observation[is_good], buffer.actions[is_good])
        places = buffer.spread(SAMPLES)
        places = places[buffer.steps_after[places] > 0]  # no action follows the last reward
        self.dense_reward.fit(self.inputs.measured(buffer.steps.observation[places + 1]), buffer.dense[places])

    def batch(self, buffer: Buffer, ends: Places) -> Batch:
        return self.completed(augmented(buffer, ends, self.config), buffer)

    def completed(self, batch: Batch, buffer: Buffer) -> Batch:
        """With the cameras' features and, for a user's method, what each chunk led to."""

        def seeing(window: Any) -> Any:
            if self.encoder is None or window is None:
                return window
            seen = buffer.frames(batch.places.flatten(), window.time.flatten(), self.encoder.read)
            features = self.encoder(seen).unflatten(0, batch.places.shape)
            return window._replace(observation=torch.cat([window.observation, features], -1))

        if self.method is not None:
            batch = buffer.with_outcomes(batch)
        return batch._replace(window=seeing(batch.window), next_window=seeing(batch.next_window))

    def losses(self, batch: Batch, weights: Float[Tensor, "batch context"] | None = None) -> tuple[Loss, Loss]:
        """The mean loss of an action, and that plus the condition's own."""
        window = batch.window
        states = self.states(window)
        if self.config.observation_noise:
            states = noisy(states, window, self.config.observation_noise * self.inputs.noise)
        taught = self.condition.teach(window, states)
        hidden = self(window, states, taught.values)
        counted = batch.mask[..., 0] if weights is None else batch.mask[..., 0] * weights
        targets = [hidden, self.inputs.encode(batch.actions, window.observation, batch.hands), batch.mask, counted]
        if getattr(self.head, "last_step_only", False):
            targets = [last_step(each, window) for each in targets]
        hidden, actions, mask, counted = targets
        # dtkit's heads keep their own last layer in float32. A user's is kept there whole.
        with torch.autocast(hidden.device.type, enabled=False) if self.head in self.own else nullcontext():
            action_loss = (self.head.loss(hidden.float(), actions, mask) * counted).sum() / mask.sum()
        return action_loss, action_loss + taught.loss

    def loss(self, batch: Batch, weights: Float[Tensor, "batch context"] | None = None) -> Loss:
        """For a user's method. `weights` scale each step's loss."""
        return self.losses(batch, weights)[1]

    def objective(self, batch: Batch) -> tuple[Loss, Loss]:
        """The loss to log, and the one to descend."""
        if self.method is None:
            return self.losses(batch)
        loss = self.method.batch_loss(self, batch)
        return loss, loss

    # Acting

    def read(self, window: Steps) -> Hidden:
        """As `forward`, under the condition's rule for rollouts."""
        states = self.states(window)
        return self.condition.steer(window, states, partial(self, window, states))

    def predict(self, window: Steps, noise: Noise | None, temperature: float) -> tuple[Hidden, Chunks]:
        """The features of each window's last real step, and the actions that follow it, in the network's units."""
        if hasattr(self.method, "before_acting"):
            window = self.method.before_acting(self, window)
        hidden = last_step(self.read(window), window)[:, 0]
        if noise is None and self.problem.overdue and isinstance(self.head, Flow):
            # The likeliest action is the same in the same state, so a rollout that is overdue may be stuck.
            time = window.time[:, -1]
            noise = self.retries[time // self.config.execute % RETRIES] * (time >= self.problem.overdue)[:, None]
            temperature = 1
        return hidden, self.head.act(hidden) if noise is None else self.head.sample(hidden, noise, temperature)

    def act(self, window: Steps, noise: Noise | None = None, temperature: float = 0) -> Chunks:
        _, chunks = self.predict(window, noise, temperature)
        return self.actions(chunks, window)

    def actions(self, chunks: Chunks, window: Steps) -> Chunks:
        """In the data's units, and at the pace that the target asks for."""
        actions = self.inputs.decode(chunks, window.observation[:, -1])
        if not self.condition.can_slow:
            return actions
        speed, kinds = self.condition.speed(window, self.states(window))[:, -1], self.problem.action_kinds
        if self.inputs.hand:
            return warped(actions, speed, ("goal",) * 6 + (kinds[6:] or ("switch",) * (self.problem.actions - 6)))
        if self.is_warped:
            return warped(actions, speed, kinds)
        return with_pauses(actions, speed, self.inputs.rest, self.inputs.is_held)
