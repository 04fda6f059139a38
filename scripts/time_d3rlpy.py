"""Print the milliseconds of a step of d3rlpy's Decision Transformer, sized as the `original` preset, with its batch.

scripts/benchmark.py runs this in a process of its own, since d3rlpy's pins clash with dtkit's.
"""

import sys
import time

import d3rlpy
import numpy as np
from d3rlpy.logging import NoopAdapterFactory

WARM_UP, STEPS = 3, 12

observations, actions = map(int, sys.argv[1:])
rng, size = np.random.default_rng(0), 20_000
data = d3rlpy.dataset.MDPDataset(
    observations=rng.normal(size=(size, observations)).astype(np.float32),
    actions=rng.uniform(-1, 1, (size, actions)).astype(np.float32),
    rewards=rng.uniform(size=size).astype(np.float32),
    terminals=np.arange(size) % 500 == 499,
)
# Its defaults are the original's: 3 layers of 128, 1 head, dropout of 0.1 in three places.
model = d3rlpy.algos.DecisionTransformerConfig(batch_size=64, context_size=20).create(device="cpu:0")
times: list[float] = []
model.fit(
    data,
    n_steps=WARM_UP + STEPS,
    n_steps_per_epoch=WARM_UP + STEPS,
    logger_adapter=NoopAdapterFactory(),
    show_progress=False,
    callback=lambda *_: times.append(time.perf_counter()),
)
print(1000 * np.median(np.diff(times[WARM_UP - 1 :])))
