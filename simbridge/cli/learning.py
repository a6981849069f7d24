"""Defines the commands that train and measure. Their docstrings are their help."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

import simbridge
from simbridge.cli import options as o
from simbridge.cli.output import keeping_stdout_clear, say, show
from simbridge.core.errors import UsageError


def train(
    game: Annotated[str | None, typer.Argument(metavar="GAME", help=o.GAME_HELP)] = None,
    algo: o.Algo = None,
    steps: o.Steps = None,
    seconds: Annotated[float | None, typer.Option(metavar="S", help="How long the whole command may take.")] = None,
    num_envs: o.NumEnvs = None,
    seed: o.Seed = None,
    seeds: Annotated[str | None, typer.Option(metavar="0-9", help="Make a group of runs, one for each seed.")] = None,
    threads: o.Threads = None,
    device: Annotated[str | None, typer.Option(metavar="cpu|cuda", help="Where the networks run.")] = None,
    config: o.Config = None,
    assignments: o.Set = None,
    control: o.TrainingControl = None,
    imitate: Annotated[
        list[Path] | None, typer.Option(metavar="FILE...", help="Start by cloning the players of replays.")
    ] = None,
    more_replays: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="")] = None,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Also write to RUN/tensorboard.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="A new run folder, by default under runs/.")] = None,
    resume: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Go on with a run; a larger --steps extends it.")
    ] = None,
    game_of_run: o.GameOfRun = None,
    debug: o.Debug = False,
    as_json: o.Json = False,
) -> None:
    """Train a game's brains, headless."""
    if more_replays and not imitate:
        raise UsageError(f"train takes one game, but {more_replays[0]} follows it.")
    overrides, game = o.settings(assignments) | ({"tensorboard": True} if tensorboard else {}), game or game_of_run
    for_any_run: dict[str, Any] = {
        "algo": algo,
        "steps": steps,
        "seconds": seconds,
        "threads": threads,
        "device": device,
        "debug": debug,
    }
    for_a_new_run: dict[str, Any] = {"num_envs": num_envs, "seed": seed, "config": config, "out": out}
    with keeping_stdout_clear(as_json):
        if resume:
            network = overrides.pop("network.factory", None)
            for name, value in {
                **for_a_new_run,
                "seeds": seeds,
                "set": overrides or None,
                "control": control,
                "imitate": imitate,
            }.items():
                if value is not None:
                    raise UsageError(
                        f"A run resumes with its own settings, so --{name.replace('_', '-')} cannot be given."
                    )
            result = dataclasses.asdict(simbridge.resume(resume, game=game, network=network, **for_any_run))
        elif game is None:
            raise UsageError("Name a GAME to train, or a run with --resume. `simbridge list` shows the games.")
        else:
            for_a_new_run |= {
                "overrides": overrides,
                "control": o.lineups(control),
                "imitate": [*(imitate or ()), *(more_replays or ())],
                **for_any_run,
            }
            result = (
                _group(simbridge.train_seeds(game, o.seeds(seeds), **for_a_new_run))
                if seeds
                else dataclasses.asdict(simbridge.train(game, **for_a_new_run))
            )
    show(result, as_json)


def _group(results: "list[simbridge.TrainResult]") -> dict[str, Any]:
    """Adds up the results of a group of seeds."""
    steps, seconds = sum(result.steps for result in results), sum(result.seconds for result in results)
    return {"run": results[0].run.parent, "steps": steps, "seconds": seconds, "steps_per_second": steps / seconds}


def evaluate(
    target: o.Target,
    episodes: o.Episodes = 1000,
    seed: o.Seed = None,
    against: Annotated[
        str | None, typer.Option(metavar="script|random|RUN", help="Who drives the other sides.")
    ] = None,
    control: Annotated[
        list[str] | None, typer.Option(metavar="BRAIN=WHO", help="Score script, random or another run.")
    ] = None,
    assignments: o.Set = None,
    game: o.GameOfRun = None,
    acting: o.Acting = None,
    threads: o.Threads = None,
    debug: o.Debug = False,
    as_json: o.Json = False,
) -> None:
    """Score a run's brains on episodes that training never saw."""
    with keeping_stdout_clear(as_json):
        result = simbridge.evaluate(
            target, episodes=episodes, seed=seed or 0, against=against, overrides=o.settings(assignments), game=game,
            control={brain: players[-1] for brain, players in o.lineups(control).items()}, threads=threads, debug=debug,
            acting=acting,
        )  # fmt: skip
    beside = {f"against {against}": result["against"]} if "against" in result else {}
    show(result if as_json else result["brains"] | beside, as_json)


def bench(
    game: o.Game,
    num_envs: o.NumEnvs = None,
    threads: o.Threads = None,
    steps: o.Steps = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Measure how fast a game simulates, on random actions."""
    with keeping_stdout_clear(as_json):
        result = simbridge.bench(
            game, num_envs=num_envs, threads=threads, steps=steps, overrides=o.settings(assignments)
        )
    show(result, as_json)


def sweep(
    game: o.Game,
    seconds: Annotated[float, typer.Option(metavar="S", help="The time for all the trials.")] = 300.0,
    out: Annotated[Path, typer.Option(metavar="FILE.toml", help="A new file for the best settings.")] = Path(
        "best.toml"
    ),
    algo: o.Algo = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    threads: o.Threads = None,
    config: o.Config = None,
    assignments: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Search for better training settings. --steps is each trial's length, and keys given with --set stay fixed."""
    with keeping_stdout_clear(as_json):
        result = simbridge.sweep(
            game, seconds=seconds, out=out, algo=algo, steps=steps, seed=seed or 0, threads=threads, config=config,
            overrides=o.settings(assignments),
        )  # fmt: skip
    show(dataclasses.asdict(result), as_json)


def export(
    target: o.Target,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The file to write.")],
    brain: Annotated[
        str | None, typer.Option("--brain", metavar="BRAIN", help="Which, if the run trained several.")
    ] = None,
    assignments: o.Set = None,
    acting: o.Acting = None,
) -> None:
    """Write a brain as ONNX, with its normaliser and masks inside."""
    settings = o.settings(assignments)
    network = settings.pop("network.factory", None)
    if settings:
        raise UsageError(f"Only network.factory applies to export, not {', '.join(settings)}.")
    say(f"Saved {simbridge.export(target, out, brain=brain, network=network, acting=acting)}")
