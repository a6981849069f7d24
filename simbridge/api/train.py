"""Trains a game's brains with no window, from scratch or from where a run stopped."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec

from simbridge.catalog.finding import find_game
from simbridge.catalog.games import GameLike
from simbridge.catalog.settings import ConfigLike, network_settings, resolve
from simbridge.catalog.trust import given_game, remember, settings_that_remain, stored_game
from simbridge.core.errors import UsageError
from simbridge.core.launch import is_first_rank, take_start_time
from simbridge.nn.config import NetworkLike, network_config, require_trusted
from simbridge.rl.registry import AlgorithmLike, find_algorithm, stored_algorithm
from simbridge.runs.combining import require_budget
from simbridge.runs.config import BrainConfig, TrainConfig, as_table, from_table
from simbridge.runs.folder import Run, new_folder, refuse_used
from simbridge.runs.players import Control
from simbridge.runs.recorders import Recorder
from simbridge.runtime.interrupter import Interrupter
from simbridge.runtime.lineup import lineups_in
from simbridge.training.jobs import THIS_JOB
from simbridge.training.session import TrainingSession, TrainResult
from simbridge.training.setup import join_ranks, set_up, train_in_run

PathLike = str | os.PathLike[str]
MAX_SEEDS = 1000


def train(
    game: GameLike,
    *,
    algo: AlgorithmLike | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    num_envs: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    network: NetworkLike | None = None,
    config: ConfigLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    control: Control | None = None,
    imitate: Sequence[PathLike] = (),
    out: PathLike | None = None,
    debug: bool = False,
    progress: bool = True,
    recorders: Sequence[Recorder] = (),
    interrupter: Interrupter | None = None,
) -> TrainResult:
    """Trains a game's brains from scratch, into a new run folder.

    Settings are taken from the algorithm's defaults, the game's tuned ones, `config`, `overrides` and the other
    arguments, and the later of these win.

    Args:
        game: An installed game's name, `FILE.py`, `module:name`, `gym:ID` or `pettingzoo:module`; or a plugin, a
            `PythonGame`, a function that makes an environment, or a Gymnasium `VectorEnv`.
        algo: An installed algorithm's name, `FILE.py`, `FILE.py:Class`, `module:Class`, or a subclass of `Agent`.
        steps: How many decisions to train for. Training stops at the first update past them.
        seconds: How long the call may take. Given without `steps`, it is the only limit.
        num_envs: How many worlds step side by side.
        seed: The seed of every random choice, by default 0.
        threads: How many threads to use, by default one for each core.
        device: Where the networks run: `"cpu"` or `"cuda"`.
        network: A `NetworkConfig`, or a function that makes a torch module.
        config: A TOML file of settings, or its contents. A run's config.toml repeats that run.
        overrides: Settings by dotted key, as `--set` takes them.
        control: Who drives each brain, as in `{"paddle": "learn,script"}`: `learn`, `past`, `script`, `random` or a
            run for each side. A list of such lineups takes the worlds in turn.
        imitate: Replays, whose players the brains first learn to copy.
        out: The new run's folder, by default under runs/.
        debug: Whether to run the game's systems uncompiled, for breakpoints and `print`.
        progress: Whether to show progress on standard error.
        recorders: Functions that are each called with every record of the run's metrics.
        interrupter: Lets another thread stop the training, which is then saved.

    Returns:
        The run's folder, its steps and its speed. The result also serves as the folder's path.

    Example:
        ```python
        run = simbridge.train("cartpole", steps=100_000, overrides={"network.hidden": [32, 32]})
        print(simbridge.evaluate(run)["mean_return"])
        ```
    """
    began, found, ranks = take_start_time(), find_game(game), join_ranks()
    earlier = THIS_JOB.next_run_among(Path("runs").glob("*") if out is None else [Path(out)])
    job = THIS_JOB.name_next_run()
    if earlier := ranks.from_leader(earlier) if ranks else earlier:  # torchrun has started the job again
        return resume(
            earlier, game=found, algo=algo, network=network if callable(network) else None, debug=debug,
            progress=progress, recorders=recorders, interrupter=interrupter,
        )  # fmt: skip
    if out is not None and is_first_rank():
        refuse_used(Path(out))
    arguments = _given(
        algo=algo, steps=steps, seconds=seconds, num_envs=num_envs, seed=seed, threads=threads, device=device
    )
    for brain, lineups in (control or {}).items():
        arguments[f"brains.{brain}.control"] = [",".join(lineup) for lineup in lineups_in(lineups)]
    summary, resolved = resolve(found, config, [overrides or {}, network_settings(network), arguments])
    with ExitStack() as closing:
        setup = set_up(found, resolved, closing, ranks, debug)
        if imitate:
            from simbridge.catalog.demonstrations import clone_players

            clone_players(found, setup, [imitate] if isinstance(imitate, str | os.PathLike) else imitate)
        remember(found)
        return train_in_run(
            setup, lambda: Run.create(out, summary.title.lower(), found.source, setup.config, job),
            prepare=lambda session: session.count_start_up(began), progress=progress, recorders=recorders,
            interrupter=interrupter, save_first=bool(imitate),
        )  # fmt: skip


def train_seeds(
    game: GameLike, seeds: Iterable[int], *, out: PathLike | None = None, **options: Any
) -> list[TrainResult]:
    """Trains one run for each seed, one after another, to show how much of a result is luck.

    The runs form a group, which `report` and `load_metrics` take as one.

    Args:
        game: A game, as `train` takes it.
        seeds: The seeds.
        out: The group's new folder, by default under runs/. Each run is `seed-N` in it.
        **options: The other arguments of `train`. Each run gets all the `steps`, and an equal share of the `seconds`.

    Example:
        ```python
        simbridge.train_seeds("cartpole", range(5), out="runs/five")
        simbridge.report("runs/five")
        ```
    """
    found, seeds = find_game(game), list(dict.fromkeys(itertools.islice(seeds, MAX_SEEDS + 1)))
    if not 1 <= len(seeds) <= MAX_SEEDS or options.get("seed") is not None:
        raise UsageError(f"Give from 1 to {MAX_SEEDS} seeds, and no single seed beside them.")
    options.pop("seed", None)
    if options.get("seconds"):
        options["seconds"] /= len(seeds)
    join_ranks()
    if not is_first_rank():
        return [train(found, **options, seed=seed) for seed in seeds]
    first = f"seed-{seeds[0]}"
    if earlier := THIS_JOB.next_run_among(Path("runs").glob(f"*/{first}") if out is None else [Path(out) / first]):
        group = earlier.parent
    else:
        group = (
            new_folder(Path(found.source.rpartition(":")[2] or "game").name + "-seeds") if out is None else Path(out)
        )
        refuse_used(group)
    return [train(found, **options, seed=seed, out=group / f"seed-{seed}") for seed in seeds]


def resume(
    run: PathLike,
    *,
    steps: int | None = None,
    seconds: float | None = None,
    threads: int | None = None,
    device: str | None = None,
    game: GameLike = None,
    algo: AlgorithmLike | None = None,
    network: Any = None,
    debug: bool = False,
    progress: bool = True,
    recorders: Sequence[Recorder] = (),
    interrupter: Interrupter | None = None,
) -> TrainResult:
    """Goes on training a run from its latest whole checkpoint, with the run's own settings.

    A compiled game ends with the same weights as if it had never stopped. The arguments that are not listed here are
    as for `train`.

    Args:
        run: The run's folder.
        steps: A new total of steps, which may extend the run. It replaces both of the old limits.
        seconds: A new total of seconds. It too replaces both.
        game: The game to use in place of the one that the run names.
        algo: The run's own algorithm, to say that you trust its file or where that is now. Another is refused.
        network: The network's factory, in place of the one that the run names.

    Example:
        ```python
        simbridge.resume("runs/mine", steps=50_000_000)
        ```
    """
    began = take_start_time()
    with ExitStack() as closing:
        ranks = join_ranks(holds_the_run=Run.is_at(run))
        if not (ranks and ranks.rank):
            stored = Run(run)
            if stored.path != stored.folder:
                raise UsageError(f"A run resumes from its latest checkpoint. Name the run itself: {stored.folder}")
            stored.claim()
            closing.callback(stored.release)
            config = msgspec.structs.replace(stored.config, algo=stored.algorithm(algo).source)
            about = stored.game if game is None else stored.info.game, config
        source, config = ranks.from_leader(None if ranks.rank else about) if ranks else about
        algorithm = stored_algorithm(run, config.algo) if algo is None else find_algorithm(algo)  # on every rank
        config = _with_budget(config, steps, seconds).with_algorithm(algorithm)
        brains = {name: _with_network(brain, network, run) for name, brain in config.brains.items()}
        found = stored_game(run, source) if game is None else given_game(game)
        found = found.as_trained_in(Run(run)) if Run.is_at(run) else found  # another rank may not see the folder
        settings = found.all_settings(settings_that_remain(found, config.game, run))
        config = msgspec.structs.replace(config, brains=brains, game=settings)
        config = from_table(as_table(config) | _given(threads=threads, device=device))
        setup = set_up(found, config, closing, ranks, debug)

        def with_new_settings() -> Run:
            stored.config = setup.config
            return stored

        def take_up(session: TrainingSession) -> None:
            # A file that has only moved holds the same game.
            session.resume(setup.trainer, is_another_game=Path(found.source).name != Path(source).name)
            stored.change(found.source, setup.config)
            session.count_start_up(began)

        return train_in_run(
            setup, with_new_settings, prepare=take_up, progress=progress, recorders=recorders, interrupter=interrupter
        )


def _given(**arguments: Any) -> dict[str, Any]:
    return {key: value for key, value in arguments.items() if value is not None}


def _with_budget(config: TrainConfig, steps: int | None, seconds: float | None) -> TrainConfig:
    """Replaces both limits if a new one is given. A schedule that spanned the old steps then spans the new."""
    if steps is None and seconds is None:
        return config
    require_budget(steps, seconds)
    table: dict[str, Any] = as_table(config) | {"steps": steps or 0, "seconds": seconds or 0.0}
    for name, brain in config.brains.items():
        if steps and brain.hyperparameters.get("schedule_steps") == config.steps:
            table["brains"][name][brain.algorithm]["schedule_steps"] = steps
    return from_table(table)


def _with_network(brain: BrainConfig, network: Any, run: PathLike) -> BrainConfig:
    """Puts the given factory in place of the brain's stored one, or else checks that the stored one is trusted."""
    if not network or not brain.network.factory:
        require_trusted(brain.network, run)
        return brain
    return msgspec.structs.replace(brain, network=network_config(network, brain.network))
