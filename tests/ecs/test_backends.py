"""The seam for back ends, tried with one that simbridge does not ship."""

import textwrap

import numpy as np
import pytest

from simbridge import Batch, Kind, Rng, TickError, Update, UsageError, Worlds, load_game
from simbridge.engine import failures
from simbridge.engine.backend import Backend
from simbridge.engine.ecs.views import Host


class StageByStage(Backend):
    """Takes each stage through all the worlds, last first, before it starts the next stage."""

    def __init__(self, program, memory, threads):
        super().__init__(program, memory, threads)
        self.host, self.failed = Host(memory), {}

    def run(self, start, stop):
        for group in self.program.groups[start:stop]:
            worlds = range(self.memory.worlds)[::-1]
            chosen = [w for w in worlds if group.where is None or self.memory.cells(group.where, w).any()]
            for stage in group.stages:
                for world in chosen:
                    self.run_stage(stage, world)
        return bool(self.failed)

    def run_stage(self, stage, world):
        for row in range(stage.each.rows if stage.each else 1):
            try:
                self.host.run(stage, world, row)
            except ZeroDivisionError as error:
                self.failed.setdefault(world, (stage, error))

    def take_error(self):
        failed, self.failed = self.failed, {}
        stage, cause = failed[min(failed)]
        return failures.tick_error(stage, failures.python_line(self.memory.layout, stage, cause), cause, sorted(failed))


class Counter(Kind):
    count: int
    divisor: int = 1
    luck: float


def add_one(counter: Counter, rng: Rng):
    counter.count += 1
    counter.luck = rng.random()


def triple(counters: Batch[Counter]):
    counters.count *= 3


def divide(counter: Counter):
    counter.count //= counter.divisor


def counting(app):
    app.time_limit = 10
    app.spawn(Counter())
    app.add_systems(Update, add_one, triple, divide)


def test_a_third_back_end_plays_a_game_as_the_compiled_one_does():
    ours, theirs = (Worlds(load_game("connect4"), 3, seed=5, backend=backend) for backend in ("cpu", StageByStage))
    assert isinstance(theirs.backend, StageByStage)
    rng, episodes = np.random.default_rng(0), 0
    for _ in range(45):
        actions = (rng.random(ours.port().masks.shape) * ours.port().masks).argmax(1)
        ours.step(actions)
        theirs.port().take_actions(actions)
        theirs.step_task()()
        episodes += theirs.ended.sum()
        np.testing.assert_equal(theirs.state(), ours.state())
    assert episodes >= 3


@pytest.mark.parametrize("backend", ["cpu", "debug", StageByStage])
def test_every_back_end_gets_python_systems_and_the_same_errors_from_the_engine(backend):
    worlds = Worlds(counting, 4, backend=backend)
    worlds[1].single(Counter).divisor = worlds[3].single(Counter).divisor = 0
    line = divide.__code__.co_firstlineno + 1
    with pytest.raises(TickError, match=rf"The system divide \(.*:{line}\) failed in world 1 and 1 more. ZeroDiv"):
        worlds.step()
    worlds[1].single(Counter).divisor = worlds[3].single(Counter).divisor = 2
    worlds.step()
    assert [world.single(Counter).count for world in worlds] == [12, 6, 12, 6]


def test_an_installed_package_offers_a_back_end_by_name(tmp_path, python):
    about = tmp_path / "idle-1.0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Name: idle\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[simbridge.backends]\nidle = idle:Idle\n")
    source = """
        from simbridge.engine.backend import Backend

        class Idle(Backend):
            def run(self, start, stop):
                print("ran on", self.memory.worlds)
                return False

            def take_error(self): ...
    """
    (tmp_path / "idle.py").write_text(textwrap.dedent(source))
    script = "import simbridge, sys; simbridge.Worlds(simbridge.load_game('pong'), 3, backend='idle')"
    done = python("-c", f"{script}; print([name for name in sys.modules if name.startswith('simbridge.backends')])")
    assert done.stdout.splitlines() == ["ran on 3", "[]"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "cuda"}, "Unknown back end 'cuda'. Choose from: cpu, debug"),
        ({"backend": "debgu"}, "Did you mean 'debug'"),
        ({"backend": dict}, "a subclass of simbridge.engine.backend.Backend, not <class 'dict'>"),
        ({"backend": StageByStage, "debug": True}, "cannot go with another back end"),
    ],
)
def test_a_wrong_back_end_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        Worlds(counting, **options)
