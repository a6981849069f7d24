"""Trains each game from scratch with its own settings, and prints every seed's score as Markdown."""

import argparse
import functools
import shutil
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import simbridge
from simbridge.core import checkpoint
from simbridge.runs.folder import Run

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


# The game, its brain, what is measured, against whom, and the threshold of a good brain. Snake's and Arena's are near
# their scripts' scores.
MEASURES = [
    ("cartpole", "cart", "CartPole-v1", None, 475),
    ("pendulum", "pendulum", "Pendulum-v1", None, -200),
    ("pong", "paddle", "win_rate", "script", 0.9),
    ("breakout", "paddle", "cleared", None, 0.9),
    ("snake", "snake", "mean_return", "script", 14.2),
    ("arena", "player", "mean_return", "script", 22),
    ("arena", "enemy", "mean_return", "script", 0.29),
    ("connect4", "player", "win_rate", "script", 0.7),
    ("connect4", "player", "win_rate", "random", None),
    ("soccer", "player", "win_rate", "script", 0.75),
    ("racer", "car", "finished", None, 0.9),
]


def seconds_to(threshold, run, brain, name):
    """Until the first of the run's own evaluations from which all reach the threshold."""
    reached = None
    for row in Run(run).rows():
        if "eval" in row:
            reached = (reached or f"{row['seconds']:.3g}") if row["eval"][brain][name] >= threshold else None
    return reached or "never"


def ship(run, folder):
    """Only the last checkpoint keeps its optimiser, so that each game stays under 1 MB."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(run, folder, ignore=shutil.ignore_patterns(".*", "training-state.*"))
    for older in Run(folder).checkpoints()[:-1]:
        shutil.rmtree(older)
    for milestone in folder.glob("*/*.safetensors"):
        stored = checkpoint.read(milestone)
        checkpoint.write(milestone, {key: stored[key] for key in ("about", "policy", "total_steps")})


def report(games, folder, shipping):
    @functools.cache
    def trained(game):
        simbridge.train(game, steps=1, out=f"{folder}/{game}-compiling", progress=False)
        seeds = range(5 if game in ("cartpole", "pong") else 3)
        runs = [simbridge.train(game, seed=seed, out=f"{folder}/{game}-{seed}", progress=False) for seed in seeds]
        if shipping:
            ship(runs[0].run, SHIPPED / game)
        return runs

    print("| Game | Measure | Trained, seed 0, 1, … | Script | Random | Threshold | Seconds to it | Whole run |")
    print("|---" * 8 + "|")
    for game, brain, name, against, threshold in MEASURES:
        if games and game not in games:
            continue
        runs, imported = trained(game), name in gymnasium.registry
        own_name = "mean_return" if imported else name
        measure = functools.partial(figure, own_name, brain, against)
        scores = [on_gymnasium(name, run) if imported else measure(run) for run in runs]
        label = (
            f"return on Gymnasium's {name}"
            if imported
            else f"{brain}'s `{name}`" + f" against {against}" * bool(against)
        )
        yardsticks = [measure(game, player) for player in ("script", "random")]
        cells = [game, label, ", ".join(f"{score:.4g}" for score in scores), *(f"{score:.4g}" for score in yardsticks)]
        times = (seconds_to(threshold, run, brain, own_name) for run in runs)
        cells += [str(threshold), ", ".join(times)] if threshold else ["", ""]
        cells.append(f"{runs[0].steps / 1e6:.2g} M steps, {max(run.seconds for run in runs):.3g} s")
        print(f"| {' | '.join(cells)} |", flush=True)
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
