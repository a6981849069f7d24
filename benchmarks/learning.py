"""Trains each game from scratch with its own settings, and prints every seed's score as Markdown."""

import argparse
import functools
import shutil
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import simbridge

EPISODES = 1000
SHIPPED = Path(__file__).resolve().parents[1] / "assets/brains"


def on_gymnasium(env_id, run):
    envs, policy = gymnasium.make_vec(env_id, EPISODES, vectorization_mode="sync"), simbridge.load_policy(run)
    seen, _ = envs.reset(seed=10_000)
    returns, playing = np.zeros(EPISODES), np.ones(EPISODES, bool)
    while playing.any():
        actions = policy.act_batch(seen, simbridge.ActMode.EXPLOIT)
        seen, rewards, terminated, truncated, _ = envs.step(
            actions.reshape(envs.action_space.shape).astype(envs.action_space.dtype)
        )
        returns += rewards * playing
        playing &= ~(terminated | truncated)
    return returns.mean()


def figure(name, brain, against, target, player=None):
    control = {brain: player} if player else None
    return simbridge.evaluate(target, episodes=EPISODES, against=against, control=control)["brains"][brain][name]


# The game, its brain, what is measured, and against whom.
MEASURES = [
    ("cartpole", "cart", "CartPole-v1", None),
    ("pendulum", "pendulum", "Pendulum-v1", None),
    ("pong", "paddle", "win_rate", "script"),
    ("breakout", "paddle", "cleared", None),
    ("snake", "snake", "mean_return", "script"),
    ("arena", "player", "mean_return", "script"),
    ("arena", "enemy", "mean_return", "script"),
    ("connect4", "player", "win_rate", "script"),
    ("connect4", "player", "win_rate", "random"),
    ("soccer", "player", "win_rate", "script"),
    ("racer", "car", "finished", None),
]


def report(games, folder, ship):
    @functools.cache
    def trained(game):
        seeds = range(5 if game in ("cartpole", "pong") else 3)
        runs = [simbridge.train(game, seed=seed, out=f"{folder}/{game}-{seed}", progress=False) for seed in seeds]
        if ship:
            shutil.rmtree(SHIPPED / game, ignore_errors=True)
            shutil.copytree(runs[0].run, SHIPPED / game, ignore=shutil.ignore_patterns(".lock", "training-state.*"))
            for older in sorted((SHIPPED / game / "checkpoints").iterdir())[:-1]:
                shutil.rmtree(older)
        return runs

    print(
        "| Game | Measure | Trained, seed 0, 1, … | Script | Random | Steps | Slowest run |", "|---" * 7 + "|", sep="\n"
    )
    for game, brain, name, against in MEASURES:
        if games and game not in games:
            continue
        runs, imported = trained(game), name in gymnasium.registry
        measure = functools.partial(figure, "mean_return" if imported else name, brain, against)
        scores = [on_gymnasium(name, run) if imported else measure(run) for run in runs]
        label = (
            f"return on Gymnasium's {name}"
            if imported
            else f"{brain}'s `{name}`" + f" against {against}" * bool(against)
        )
        yardsticks = [measure(game, player) for player in ("script", "random")]
        cells = [game, label, ", ".join(f"{score:.4g}" for score in scores), *(f"{score:.4g}" for score in yardsticks)]
        print(
            f"| {' | '.join(cells)} | {runs[0].steps / 1e6:.2g} M | {max(r.seconds for r in runs):.3g} s |", flush=True
        )
    print("\n| Script | Against random play: return | Win rate |\n|---|---|---|")
    for game, brain in dict.fromkeys(row[:2] for row in MEASURES if row[3] and (not games or row[0] in games)):
        result = simbridge.evaluate(game, episodes=EPISODES, control={brain: "script"}, against="random")
        print(f"| {game}'s {brain} | {result['mean_return']:.3g} | {result.get('win_rate', '')} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", help="by default all")
    parser.add_argument("--ship", action="store_true", help="copy each game's seed 0 run to assets/brains")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        report(options.games, scratch, options.ship)
