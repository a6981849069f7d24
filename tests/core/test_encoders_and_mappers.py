from enum import Enum
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from simbridge import ContinuousActionMapper, DiscreteActionMapper, Experiences, ObservationEncoder, UsageError


def test_attributes_of_a_plain_object():
    encoder = ObservationEncoder.from_attributes("x", "target.y", "armed")
    row = encoder.encode(SimpleNamespace(x=1.5, target=SimpleNamespace(y=-2), armed=True))
    assert row.tolist() == [1.5, -2, 1]
    assert row.dtype == np.float32
    assert encoder.spec.name_of(1) == "target.y"


def test_a_function_states_its_size_in_its_annotation():
    class Sight(NamedTuple):
        near: float
        far: float

    def named(value) -> Sight:
        return Sight(value, 2 * value)

    def plain(value) -> tuple[float, int, bool]:
        return value, 1, False

    assert ObservationEncoder.from_function(named).encode(3).tolist() == [3, 6]
    assert str(ObservationEncoder.from_function(named).spec) == "near, far"
    assert ObservationEncoder.from_function(plain).spec.name_of(2) == "plain[2]"
    with pytest.raises(UsageError, match="must say how many numbers"):
        ObservationEncoder.from_function(lambda value: value)


def test_an_encoded_observation_is_a_copy():
    source = np.zeros(2, np.float32)
    row = ObservationEncoder(2).encode(source)
    source[:] = 1
    assert row.tolist() == [0, 0]


@pytest.mark.parametrize(("observation", "message"), [([1, 2, 3], "2 numbers.*got 3"), ("ab", "must be numbers")])
def test_a_wrong_observation_is_refused(observation, message):
    with pytest.raises(UsageError, match=message):
        ObservationEncoder(2).encode(observation)


def test_discrete_choices_of_every_sort():
    way = Enum("Way", "LEFT RIGHT")
    assert DiscreteActionMapper(3).decode(2) == 2
    assert DiscreteActionMapper(way).decode(1) is way.RIGHT
    assert DiscreteActionMapper(["jump", "duck"]).decode(0) == "jump"
    branches = DiscreteActionMapper({"way": way, "fire": bool})
    assert branches.decode([0, 1]) == {"way": way.LEFT, "fire": True}
    assert (branches.spec.width, branches.spec.choices) == (2, 4)


@pytest.mark.parametrize("action", [-1, 3, 0.5, float("nan")])
def test_an_index_that_is_no_choice_is_refused(action):
    with pytest.raises(UsageError, match="choices 0 to 2"):
        DiscreteActionMapper(3).decode(action)


def test_continuous_actions_stay_in_bounds():
    assert ContinuousActionMapper((2, 6)).decode(9) == 6
    assert ContinuousActionMapper({"a": (0, 1), "b": (-1, 1)}).decode([0.5, -3]) == {"a": 0.5, "b": -1}
    with pytest.raises(UsageError, match="finite bounds"):
        ContinuousActionMapper((0, np.inf))


def test_experiences_need_matching_rows():
    with pytest.raises(UsageError, match="one row for each slot"):
        Experiences([0, 0], np.zeros((3, 1)), [False, False], [False, False])
