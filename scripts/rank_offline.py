"""How well each offline figure ranks policies, where a simulator can tell which is better.

    python scripts/rank_offline.py [SEED]      # after scripts/prepare_human_data.py

Each policy learns from some of human Square's first 160 episodes, and is judged on the last 40.
"""

import sys

import pandas as pd

import dtkit as dt

EPISODES = 60
POLICIES = {
    "10 episodes": (10, {"steps": 1500}),
    "20 episodes": (20, {"steps": 1500}),
    "20 episodes, no mirror": (20, {"steps": 3000, "mirror": False}),
    "40 episodes": (40, {"steps": 2000}),
    "80 episodes": (80, {"steps": 3000}),
    "200 steps": (160, {"steps": 200}),
    "600 steps": (160, {"steps": 600}),
    "1,500 steps": (160, {"steps": 1500}),
    "4,000 steps": (160, {"steps": 4000}),
    "No goal poses": (160, {"steps": 2000, "use_offsets": False}),
    "No frame": (160, {"steps": 2000, "use_rotations": False}),
    "Mean squared error": (160, {"steps": 2000, "head": "mse"}),
    "Much noise": (160, {"steps": 2000, "observation_noise": 0.4}),
    "Narrow": (160, {"steps": 2000, "width": 24}),
}

if __name__ == "__main__":
    # Seed 0 chose the score.
    data, seed = dt.load("runs/data/square-human.hdf5"), int(sys.argv[1]) if sys.argv[1:] else 1
    rows = {}
    for name, (count, settings) in POLICIES.items():
        policy = dt.train(data[:count], dt.Config(seed=seed, **settings))
        offline = dt.evaluate_offline(policy, data[160:])
        rows[name] = {
            "success": dt.evaluate(policy, episodes=EPISODES, seed=seed, horizon=260).success_rate,
            "score": offline.score,
            "-error against holding still": -offline.table().ratio.mean(),
            "score on its own held-out episodes": dt.evaluate_offline(policy, data[:count]).score,
            "-held-out loss": -policy.metrics.iloc[-1].get("held_out_loss", float("nan")),
            "-training loss": -policy.metrics.loss.iloc[-1],
        }
    table = pd.DataFrame(rows).T
    print(table.round(3).to_string(), "\nSpearman's correlation with success:")
    print(table.corr("spearman").success.round(2).to_string())
