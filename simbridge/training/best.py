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
from simbridge.runtime.driver import policy_if_any
from simbridge.runtime.evaluation import EpisodeResults

Rescore = Callable[[Policy, int, float], EpisodeResults]
"""This scores a policy again, on so many episodes, within so many steps."""

log = logging.getLogger("simbridge.runs")


class BestBrains:
    """Keeps each brain's best. Evaluations share seeds, so two are compared on the episodes that both have played."""

    def __init__(self, run: Run, agents: dict[str, Any]) -> None:
        self._run, self._agents = run, agents
        self._file = run.folder / ".best-scores.safetensors"
        self.scores: dict[str, State] = {}
        """For each brain: the `returns` of its best, the run's `steps` then, its limit `most_steps`, and `was_cut`."""

    def consider(
        self, brain: str, results: EpisodeResults, steps: int, most_steps: float, rescore: Rescore, is_stale: bool
    ) -> None:
        """Saves the brain as it is now, if it did at least as well as its best. A stale score is measured anew."""
        if best := self.scores.get(brain):
            if steps < best["steps"]:  # a resumed run is going over old ground
                return
            returns, was_cut = best["returns"], best["was_cut"] or results.was_cut_off
            if (is_stale or (was_cut and most_steps != best["most_steps"])) and (stored := self._read(brain)):
                again = rescore(self._policy(brain, stored), len(results.returns), most_steps)
                returns = again.returns
                best.update(_score(again, best["steps"], most_steps))
                self.save()
            count = min(len(returns), len(results.returns))
            if results.returns[:count].mean() < returns[:count].mean():
                return
        self._note(brain, results, steps, most_steps)
        self._run.save_named(BEST, brain, self._agents[brain].save)

    def let_it_sample(self, brain: str) -> bool:
        """Has a greedy best brain sample, once greedy play has proved exploitable. Returns whether it was greedy."""
        if not (stored := self._read(brain)) or stored["policy"].get("acting") == "sampled":
            return False
        stored["policy"]["acting"] = "sampled"
        self._run.save_named(BEST, brain, lambda file: checkpoint.write(file, stored))
        return True

    def take_up(self, brain: str, most_steps: float, rescore: Rescore) -> bool:
        """Learns what a resumed run's best brain scores under today's rules, and says whether that has changed."""
        score: State = {}
        with suppress(RunError):
            score = checkpoint.read(self._file).get(brain, {})
        if not (stored := self._read(brain)):
            return False
        most_steps = score.get("most_steps", most_steps)
        results = rescore(self._policy(brain, stored), len(score.get("returns", ())), most_steps)
        self.scores[brain] = _score(results, score.get("steps", 0), most_steps) | {"own_steps": score.get("own_steps")}
        is_comparable = score.get("own_steps") == stored["total_steps"] and not score["was_cut"]
        return is_comparable and not np.array_equal(score["returns"], results.returns)

    def save(self) -> None:
        """Writes the scores into the run's folder."""
        if self.scores:
            checkpoint.write(self._file, self.scores)

    def _note(self, brain: str, results: EpisodeResults, steps: int, most_steps: float) -> None:
        self.scores[brain] = _score(results, steps, most_steps) | {"own_steps": self._agents[brain].total_steps}
        self.save()

    def _read(self, brain: str) -> State | None:
        """Returns the checkpoint of a brain's best, if there is one that holds a policy and can be read."""
        file = self._run.named_file(BEST, brain)
        if not (file.exists() and policy_if_any(self._agents[brain])):
            return None
        try:
            return checkpoint.read(file)
        except RunError as error:
            log.warning("%s The next evaluation will replace it.", error)
            return None

    def _policy(self, brain: str, stored: State) -> Policy:
        policy: Policy = self._agents[brain].policy.frozen_copy()
        policy.restore(stored["policy"])
        return policy


def _score(results: EpisodeResults, steps: int, most_steps: float) -> State:
    return {"returns": results.returns, "steps": steps, "most_steps": most_steps, "was_cut": results.was_cut_off}
