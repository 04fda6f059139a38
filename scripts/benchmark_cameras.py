"""Frames a second in rendering and in training, beside robomimic's way on the same cores, and peak memory.

python scripts/benchmark_cameras.py    # it needs the robomimic extra, and an idle machine
"""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable

import loky
import numpy as np
import torch
from benchmark_readers import measured
from eager import our_optimiser

import dtkit as dt
from dtkit.records.pictures import SIZE
from dtkit.sim import suite

CAMERA = "agentview_image"
KEYS = [CAMERA, "robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos"]
THEIR_BATCH = 16  # of robomimic's image experiments


def rate(function: Callable[[], object], frames: int, times: int) -> float:
    function()
    began = time.perf_counter()
    for _ in range(times):
        function()
    return frames * times / (time.perf_counter() - began)


def their_rendering(states: np.ndarray) -> float:
    """What robomimic's dataset_states_to_obs.py does for each state: restore it in robosuite, and render."""
    env = suite.robosuite().make(
        "Lift", robots="Panda", camera_names="agentview", camera_heights=SIZE, camera_widths=SIZE
    )
    env.reset()

    def render() -> None:
        for state in states:
            env.sim.set_state_from_flattened(state)
            env.sim.forward()
            env.sim.render(SIZE, SIZE, camera_name="agentview")

    return rate(render, len(states), 1)


def their_training(data: dt.Dataset) -> float:
    """robomimic's image BC, with ResNet-18 and crops, on a batch that is already in memory."""
    with contextlib.redirect_stdout(io.StringIO()):
        from robomimic.algo import algo_factory
        from robomimic.config import config_factory
        from robomimic.utils import obs_utils

        config = config_factory("bc")
        with config.unlocked():
            config.observation.modalities.obs.low_dim, config.observation.modalities.obs.rgb = KEYS[1:], [CAMERA]
            config.observation.encoder.rgb.obs_randomizer_class = "CropRandomizer"
            config.observation.encoder.rgb.obs_randomizer_kwargs = {"crop_height": 76, "crop_width": 76}
        obs_utils.initialize_obs_utils_with_config(config)
        shapes = {key: [at.stop - at.start] for key, at in data.spec.slices.items()} | {CAMERA: [3, SIZE, SIZE]}
        model = algo_factory("bc", config, shapes, 7, torch.device("cpu"))
    model.set_train()
    seen = {key: torch.rand(THEIR_BATCH, *shape) for key, shape in shapes.items()}
    batch = {"obs": seen, "goal_obs": None, "actions": torch.rand(THEIR_BATCH, 7)}
    return rate(lambda: model.train_on_batch(batch, 0), THEIR_BATCH, 8)


def _train(copies: int) -> str:
    """Its pictures are made as they are asked for, as a video's would be."""
    rng, train = np.random.default_rng(0), dt.train

    class Film:
        def __len__(self) -> int:
            return 100

        def __getitem__(self, step: int) -> np.ndarray:
            if step >= len(self):
                raise IndexError
            return np.full((SIZE, SIZE, 3), rng.integers(256, size=3), np.uint8)

    def run() -> None:
        seen = [{"top": Film(), "joints": rng.normal(size=(100, 9))} for _ in range(copies)]
        data = dt.Dataset.from_arrays(seen, [rng.normal(size=(100, 7)) for _ in seen])
        train(data, dt.Config(steps=30))

    return measured(run)


if __name__ == "__main__":
    lift = dt.relabel(dt.load("lift-mixed", scale=0.006, keys=KEYS), dt.SuccessBonus())
    episode = lift[-1]
    with loky.ProcessPoolExecutor(1) as process:  # robosuite wants an OpenGL context of its own
        theirs = process.submit(their_rendering, episode.states[:20]).result()
    ours = rate(lambda: lift.spec.sense(CAMERA, episode.states, episode.scene), len(episode.states), 5)
    print(f"Rendering, in one process: {ours:.0f} frames a second against {theirs:.0f}")
    optimiser = our_optimiser(lift, dt.Config(), torch.device("cpu"))
    ours = rate(lambda: optimiser.step(0), optimiser.config.batch, 40)
    print(f"Training: {ours:.0f} frames a second against {their_training(lift):.0f}")
    for count in (100, 1000):
        with (
            tempfile.TemporaryDirectory() as folder,
            loky.ProcessPoolExecutor(1, env={"DTKIT_CACHE": folder}) as process,
        ):
            print(f"Storing {100 * count:,} frames and training 30 steps: {process.submit(_train, count).result()}")
