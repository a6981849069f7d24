"""The kinds of parts, and the group that only critics see."""

import msgspec
import numpy as np
import pytest

from probing import ALGORITHMS, agent_for, probes
from simbridge import ActMode, NetworkConfig, ObservationEncoder, ObservationSpec, Part, UsageError, nn, testing
from simbridge.nn import ops

SEEN = ObservationSpec((Part("board", (5, 5)), Part("secret", (2,), group="critic"), Part("score")))
TABLE = np.random.default_rng(0).normal(size=(8, 28)).astype(np.float32)
OTHER_SECRETS = TABLE + np.isin(np.arange(28), [25, 26])


class Secretive(testing.BanditProbe):
    encoder = ObservationEncoder(SEEN)


def two_towers(spec, outputs):
    def tower(name, size):
        is_critic = name == "value" or spec.parts[-1].name == "action"
        return nn.inputs(spec, groups=spec.groups if is_critic else ()).then(ops.Dense(8), ops.Dense(size))

    return nn.Graph.of({name: tower(name, size) for name, size in outputs.items()})


def torch_module(spec, outputs):
    torch = pytest.importorskip("torch")

    class Flat(torch.nn.Linear):
        def forward(self, parts):
            return super().forward(torch.cat([part.flatten(1) for part in parts.values()], 1))

    return Flat(spec.size, sum(outputs.values()))


@pytest.mark.parametrize(
    ("shape", "kind"), [((), "vector"), ((9,), "vector"), ((4, 9), "vector"), ((5, 5), "grid"), ((1, 2, 2), "grid")]
)
def test_a_part_stored_without_a_kind_equals_a_new_one(shape, kind):
    stored = msgspec.convert({"name": "seen", "shape": shape}, Part)
    assert stored == Part("seen", shape) == Part("seen", shape, kind, "default")
    assert str(stored) == f"seen{list(shape) or ''}"


def test_a_declared_kind_and_group_are_kept():
    part = Part("enemies", (8, 6), "entities", "critic")
    assert not part.is_grid
    assert msgspec.json.decode(msgspec.json.encode(part), type=Part) == part != Part("enemies", (8, 6))
    assert str(part) == "enemies[8, 6] as entities in critic"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "gird"}, "Did you mean 'grid'"),
        ({"kind": "grid"}, "must have the shape"),
        ({"kind": "entities"}, "must have the shape"),
        ({"group": "Critics"}, "Actors would see"),
    ],
)
def test_a_part_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        Part("seen", (3,), **options)


@pytest.mark.parametrize(
    ("network", "keeps_apart"),
    [
        (None, True),
        (two_towers, True),
        (NetworkConfig(shared=True), False),
        (NetworkConfig(kind="conv"), False),
        (torch_module, False),
    ],
)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_what_only_critics_may_see_never_moves_an_action(algorithm, network, keeps_apart, caplog):
    agent = agent_for(algorithm, probes(Secretive, algorithm, 1)[0], network)
    policy = agent.policy

    def preferences(table):
        return np.hstack([np.hstack([*branches, ranges]) for branches, ranges in map(policy.preferences, table)])

    np.testing.assert_array_equal(preferences(TABLE), preferences(OTHER_SECRETS))
    assert (preferences(TABLE) != preferences(TABLE + (np.arange(28) == 27))).any()
    np.testing.assert_array_equal(*(policy.act_batch(table, ActMode.EXPLOIT) for table in (TABLE, OTHER_SECRETS)))

    value = agent.value if algorithm == "sac" else policy.value
    critic_sees_them = value(TABLE[0]) != value(OTHER_SECRETS[0])
    assert critic_sees_them == {"ppo": keeps_apart, "dqn": False, "sac": True}[algorithm]
    assert ("neither sees the group 'critic'" in caplog.text) == (algorithm == "ppo" and not keeps_apart)


def test_a_graph_that_shows_an_actor_the_critics_parts_is_refused():
    def leaking(spec, outputs):
        x = nn.inputs(spec).then(ops.Dense(2)) + nn.inputs(spec, "secret")
        return nn.Graph.of({name: x.then(ops.Dense(size)) for name, size in outputs.items()})

    with pytest.raises(UsageError, match="output 'policy' depends on 'secret', which only critics may see"):
        agent_for("ppo", Secretive(), leaking)


def test_an_actor_needs_something_to_see():
    spec = nn.NetworkSpec(ObservationSpec(SEEN.parts[1:2]), {"q": nn.Output(2, 1.0)})
    with pytest.raises(UsageError, match="nothing to pick actions from"):
        nn.build_network(spec, NetworkConfig(), [0])
