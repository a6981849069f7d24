import pytest

pytest.importorskip("torch")

import torch

from simbridge import Experiences, Gae, NonFiniteError, Phase, PhaseError, RolloutBuffer, RolloutConfig, RolloutTraining

GAE = Gae(lambda rows: 10 * rows[:, 0], gamma=0.5, gae_lambda=0.5)


class Setup:
    def __init__(self):
        self.weight = torch.zeros(1, requires_grad=True)
        config = RolloutConfig(rollouts=2, epochs=2, minibatches=2, max_grad_norm=100.0)
        self.training = RolloutTraining(torch.optim.SGD([self.weight], lr=1.0), config)
        self.buffer = RolloutBuffer(n_steps=2, n_envs=2, observation_size=1)
        self.calls = {
            "begin_rollout": lambda: self.training.begin_rollout(self.buffer),
            "finalize_rollout": lambda: self.training.finalize_rollout(self.buffer, GAE),
            "abort_rollout": lambda: self.training.abort_rollout(self.buffer),
            "begin_update": self.training.begin_update,
            "next_update": lambda: self.training.next_update(self.weight.sum()),
            "finish": self.training.finish,
            "fill": self.fill,
        }

    def fill(self):
        """The first world is truncated at once. The second is terminated at the end."""
        for ends in ([False, False], [True, False]), ([False, True], [False, False]):
            outcome = Experiences([1, 2], [[3], [4]], *ends, final_observations=[[5], [6]])
            self.buffer.add(torch.zeros(2, 1), torch.ones(2), [0, 0], [1, 1], outcome)

    def run(self, *calls):
        return [self.calls[call]() for call in calls]

    def state(self):
        training = self.training
        counters = training.rollout_index, training.update_epoch, training.update_loop.steps
        return training.phase, *counters, len(self.buffer), self.weight.item()


COLLECTED = "begin_rollout", "fill"
FINALIZED = *COLLECTED, "finalize_rollout"
PAIR = "begin_update", "next_update"


def test_two_rollouts_from_start_to_end():
    setup = Setup()
    setup.run(*FINALIZED)
    first, _, second, _ = setup.run(*PAIR * 2)
    assert sorted([*first.advantages.tolist(), *second.advantages.tolist()]) == [1, 1.75, 15, 25]
    assert (first.returns - first.advantages).tolist() == [1, 1]
    assert setup.state() == (Phase.UPDATING, 0, 1, 2, 4, -2)
    setup.run(*PAIR * 2)
    assert setup.state() == (Phase.COLLECTING, 1, 0, 4, 4, -4)
    setup.run(*FINALIZED, *PAIR * 4)
    assert setup.training.is_done
    assert setup.state() == (Phase.DONE, 2, 0, 8, 4, -8)


def test_an_aborted_rollout_is_collected_again():
    setup = Setup()
    setup.run(*FINALIZED, "abort_rollout")
    assert setup.state() == (Phase.COLLECTING, 0, 0, 0, 0, 0)
    setup.run("fill", "finalize_rollout", *PAIR, "finish")
    assert setup.training.is_done


@pytest.mark.parametrize(
    ("before", "call", "advice"),
    [
        ((), "begin_update", "belongs to the updating phase.*call begin_rollout"),
        (("begin_rollout",), "finalize_rollout", "has 0 of 4 rows"),
        (COLLECTED, "next_update", "call finalize_rollout"),
        (FINALIZED, "begin_rollout", "belongs to the collecting phase.*call begin_update"),
        (FINALIZED, "next_update", "call begin_update"),
        ((*FINALIZED, "begin_update"), "begin_update", "call next_update"),
        ((*FINALIZED, "begin_update"), "abort_rollout", "call next_update"),
        ((*FINALIZED, "begin_update"), "finish", "call next_update"),
        ((*FINALIZED, *PAIR), "abort_rollout", "call begin_update"),
        ((*FINALIZED, *PAIR * 4), "finalize_rollout", "call begin_rollout"),
        (("finish",), "begin_rollout", "The phase is done"),
    ],
)
def test_a_call_out_of_turn_names_the_right_one_and_changes_nothing(before, call, advice):
    setup = Setup()
    setup.run(*before)
    state = setup.state()
    with pytest.raises(PhaseError, match=advice):
        setup.run(call)
    assert setup.state() == state


def test_a_loss_that_is_not_finite_takes_no_step():
    setup = Setup()
    setup.run(*FINALIZED, "begin_update")
    with pytest.raises(NonFiniteError):
        setup.training.next_update(setup.weight.sum() * torch.nan)
    setup.run("next_update")
    assert setup.weight.item() == -1
