"""Clones 36,000 ticks of each script's recorded play, and scores the clone before any PPO."""

import tempfile

import simbridge

GAMES = {
    "cartpole": "cart",
    "pendulum": "pendulum",
    "pong": "paddle",
    "breakout": "paddle",
    "snake": "snake",
    "racer": "car",
}

print("| Game | Random | Script | Clone, seed 0, 1, 2 | Least share of the gap closed |\n|---|---|---|---|---|")
for game, brain in GAMES.items():
    random, script = (simbridge.evaluate(game, control={brain: who})["mean_return"] for who in ("random", "script"))
    clones, seconds = [], 36_000 / simbridge.make_env(game).tick_rate
    for seed in range(3):
        with tempfile.TemporaryDirectory() as folder:
            replay = simbridge.record(game, f"{folder}/replay", seconds=seconds, seed=seed, control={brain: "script"})
            run = simbridge.train(game, imitate=[replay], steps=1, seed=seed, out=f"{folder}/run", progress=False)
            clones.append(simbridge.evaluate(run.run / "checkpoints/000000000000")["mean_return"])
    scores, share = ", ".join(f"{score:.4g}" for score in clones), (min(clones) - random) / (script - random)
    print(f"| {game} | {random:.4g} | {script:.4g} | {scores} | {share:.0%} |", flush=True)
