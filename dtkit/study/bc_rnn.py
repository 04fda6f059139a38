"""robomimic's own BC-RNN as a baseline: trained by robomimic, and scored by dtkit on the same seeds."""

import contextlib
import io
import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from dtkit.data import dataset
from dtkit.data.rollouts import Actor, episode_seeds, roll_out
from dtkit.method.config import Config
from dtkit.records.episodes import Rows, Running
from dtkit.records.rewards import Dense
from dtkit.run import folder
from dtkit.run.preparing import horizon_of
from dtkit.run.results import Result
from dtkit.support.devices import choose_device
from dtkit.support.tensors import read_tensors, write_tensors

SETTINGS = ("steps", "seed", "context", "layers", "width", "batch", "learning_rate")  # all that it reads of a config


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield


def identity(data: dataset.Dataset, config: Config) -> dict[str, Any]:
    return {
        "config": {name: getattr(config, name) for name in SETTINGS},
        "data": data.fingerprint,
        "trainer": "robomimic",
    }


class Trainer:
    """robomimic's model, data loader and loop. `cache` is its `hdf5_cache_mode`: "all" is faster and larger."""

    def __init__(self, data: dataset.Dataset, config: Config, device: str | None, cache: str = "low_dim") -> None:
        self.data = data
        self.config = config
        self.shapes = {key: list(data[0].observations[0, part].shape) for key, part in data.spec.slices.items()}
        with _quietly():
            from robomimic.algo import algo_factory
            from robomimic.config import config_factory
            from robomimic.utils import obs_utils

            self.theirs = theirs = config_factory("bc")
            with theirs.values_unlocked():
                theirs.observation.modalities.obs.low_dim = list(self.shapes)
                theirs.train.seq_length = theirs.algo.rnn.horizon = config.context
                theirs.train.hdf5_cache_mode = cache
                theirs.train.hdf5_load_next_obs = False
                theirs.algo.rnn.enabled = theirs.algo.gmm.enabled = True
                theirs.algo.rnn.hidden_dim = config.width
                theirs.algo.rnn.num_layers = config.layers
                theirs.algo.actor_layer_dims = ()
                theirs.algo.optim_params.policy.learning_rate.initial = config.learning_rate
            obs_utils.initialize_obs_utils_with_config(theirs)
            torch.manual_seed(config.seed)
            self.model = algo_factory("bc", theirs, self.shapes, data[0].actions.shape[1], choose_device(device))

    @contextlib.contextmanager
    def training(self) -> Iterator[Callable[[int], None]]:
        """Yields a function that takes that many steps."""
        with tempfile.TemporaryDirectory() as scratch:
            with _quietly():
                from robomimic.utils import train_utils

                path = self.data.save(Path(scratch) / "data.hdf5")
                windows = train_utils.dataset_factory(self.theirs, list(self.shapes), dataset_path=str(path))
            loader = torch.utils.data.DataLoader(windows, self.config.batch, shuffle=True)

            def take(steps: int) -> None:
                with _quietly():
                    train_utils.run_epoch(self.model, loader, epoch=1, num_steps=steps)

            yield take


def train(data: dataset.Dataset, config: Config, run: Path, device: str | None) -> Any:
    """It restarts if cut short."""
    trainer = Trainer(data, config, device)
    weights = run / "bc_rnn.safetensors"
    with folder.claim(run, identity(data, config), identity(data, config)):
        if not weights.exists():
            with trainer.training() as take:
                take(config.steps)
            write_tensors(weights, trainer.model.serialize())
    trainer.model.deserialize(read_tensors(weights)[0])
    return trainer.model


def evaluate(
    model: Any, data: dataset.Dataset, episodes: int, seed: int, horizon: int | None, **options: Any
) -> Result:
    seeds, columns = episode_seeds("evaluation", seed, episodes), data.spec.slices
    model.set_eval()
    torch.manual_seed(seed)  # robomimic samples a mode at each step

    def actor_for(batch: slice) -> Actor:
        model.reset()
        latest = torch.zeros(len(seeds[batch]), data[0].observations.shape[1])  # the RNN's batch cannot shrink

        @torch.no_grad()
        def act(running: Running) -> Rows:
            latest[running.slots] = torch.from_numpy(running.observations)
            actions = model.get_action({key: latest[:, part].to(model.device) for key, part in columns.items()})
            return actions.cpu().numpy()[running.slots]

        return act

    recorded = roll_out(data.spec, actor_for, seeds, horizon=horizon or horizon_of(data), **options)
    rolled = dataset.Dataset(recorded, data.spec)
    return Result(math.nan, dataset.relabel(rolled, data.rule or Dense()), data.has_success)
