"""Keeps each brain's best policy in RUN/best, with the returns that it scored."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from simbridge.core import checkpoint
from simbridge.core.errors import RunError
from simbridge.core.state import State
from simbridge.rl.policy import Policy
from simbridge.runs.folder import BEST, Run
from simbridge.runtime.evaluation import Outcomes

Rescore = Callable[[Policy, int, float], Outcomes]
"""Scores a policy again, on so many episodes, within so many steps."""

log = logging.getLogger("simbridge.runs")


class BestBrains:
    """Evaluations share their seeds but may differ in length, so two are compared on the episodes that both played."""

    def __init__(self, run: Run, agents: dict[str, Any]) -> None:
        self._run, self._agents = run, agents
        self._file = run.folder / ".best-scores.safetensors"
        self.scores: dict[str, State] = {}
        """For each brain: the `returns` of its best, the run's `steps` then, its limit `most_steps`, and `was_cut`."""

    def consider(
        self, brain: str, outcomes: Outcomes, steps: int, most_steps: float, rescore: Rescore, is_stale: bool
    ) -> None:
        """Saves the brain as it is now, if it did at least as well as its best. A stale score is measured anew."""
        if best := self.scores.get(brain):
            if steps < best["steps"]:  # a resumed run is going over old ground
                return
            returns, was_cut = best["returns"], best["was_cut"] or outcomes.hit_a_limit
            if (is_stale or (was_cut and most_steps != best["most_steps"])) and (policy := self._policy(brain)):
                again = rescore(policy, len(outcomes.returns), most_steps)
                returns = again.returns
                best.update(_score(again, best["steps"], most_steps))
                self.save()
            count = min(len(returns), len(outcomes.returns))
            if outcomes.returns[:count].mean() < returns[:count].mean():
                return
        self._note(brain, outcomes, steps, most_steps)
        self._run.save_named(BEST, brain, self._agents[brain].save)

    def let_it_sample(self, brain: str) -> bool:
        """Has a greedy best brain sample, once greedy play has proved exploitable. Returns whether it was greedy."""
        if not (policy := self._policy(brain)) or policy.acting == "sampled":
            return False
        stored = checkpoint.read(self._run.named_file(BEST, brain))
        stored["policy"]["acting"] = "sampled"
        self._run.save_named(BEST, brain, lambda file: checkpoint.write(file, stored))
        return True

    def take_up(self, brain: str, most_steps: float, rescore: Rescore) -> bool:
        """Learns what a resumed run's best brain scores under today's rules, and says whether that has changed."""
        stored: State = {}
        with suppress(RunError):
            stored = checkpoint.read(self._file).get(brain, {})
        if not (policy := self._policy(brain)):
            return False
        most_steps = stored.get("most_steps", most_steps)
        outcomes = rescore(policy, len(stored.get("returns", ())), most_steps)
        self.scores[brain] = _score(outcomes, stored.get("steps", 0), most_steps)
        is_its_own = stored.get("own_steps") == checkpoint.read(self._run.named_file(BEST, brain))["total_steps"]
        self.scores[brain]["own_steps"] = stored.get("own_steps")
        is_comparable = is_its_own and not stored["was_cut"]
        return is_comparable and not np.array_equal(stored["returns"], outcomes.returns)

    def save(self) -> None:
        if self.scores:
            checkpoint.write(self._file, self.scores)

    def _note(self, brain: str, outcomes: Outcomes, steps: int, most_steps: float) -> None:
        self.scores[brain] = _score(outcomes, steps, most_steps) | {"own_steps": self._agents[brain].total_steps}
        self.save()

    def _policy(self, brain: str) -> Policy | None:
        file, agent = self._run.named_file(BEST, brain), self._agents[brain]
        if not (file.exists() and isinstance(getattr(agent, "policy", None), Policy)):
            return None
        try:
            stored = checkpoint.read(file)
        except RunError as error:
            log.warning("%s The next evaluation will replace it.", error)
            return None
        policy: Policy = agent.policy.frozen_copy()
        policy.restore(stored["policy"])
        return policy


def _score(outcomes: Outcomes, steps: int, most_steps: float) -> State:
    return {"returns": outcomes.returns, "steps": steps, "most_steps": most_steps, "was_cut": outcomes.hit_a_limit}
