"""Evaluates brains during training, within a budget of steps, and decides how each one acts."""

import functools
import math
import time
from collections.abc import Collection
from typing import Any, NamedTuple

from simbridge.core.protocols import Acting, Actor, BatchedEnv
from simbridge.core.state import State
from simbridge.rl.policy import Policy
from simbridge.runs.config import TrainConfig
from simbridge.runs.folder import Run
from simbridge.runtime.driver import policy_if_any
from simbridge.runtime.episodes import Cutoff
from simbridge.runtime.evaluation import EpisodeResults, Evaluator, Figures
from simbridge.runtime.interrupter import Interrupter
from simbridge.runtime.lineup import LEARN
from simbridge.training.acting import greedy_is_beaten, greedy_is_safe, meets_rivals, sampling_scores_more
from simbridge.training.best import BestBrains

# These are shares of the budget.
_AIMED_AT = 0.06  # by each evaluation but the last
_MOST_FOR_ONE = 0.35
_KEPT_FOR_THE_LAST = 0.3

_BETWEEN_DUELS = 0.45  # of the run
_EPISODES_OF_A_DUEL = 512
_ASSUMED_TIME_LIMIT = 1000


def worlds_to_evaluate_in(env: BatchedEnv, config: TrainConfig, is_compiled: bool) -> int:
    """Returns a number of worlds small enough for a round of whole episodes to fit the budget, if any is."""
    learners = [name for name, own in config.brains.items() if LEARN in own.names()]
    if not (config.eval.share and learners):
        return config.eval.episodes
    decisions_a_tick = sum(port.per_world / port.action_mapper.spec.period for port in env.brains.values())
    longest_episode = (env.time_limit or _ASSUMED_TIME_LIMIT) * decisions_a_tick
    episodes = config.eval.share * config.planned_steps / _most_matches(env, learners) / longest_episode
    fewest = min(_MOST_FOR_ONE * episodes, 16 if is_compiled else 4)  # a compiled tick costs much the same up to 16
    rotations = math.lcm(*(env.brains[name].side_count for name in learners))
    worlds = max(_AIMED_AT * episodes, fewest, 2)
    return min(config.eval.episodes, rotations * max(1, int(worlds / rotations)))


class PeriodicEvaluation:
    """Scores a run's agents now and then. It follows step counts, so a resumed run evaluates like an unbroken one."""

    def __init__(self, evaluator: Evaluator, run: Run, agents: dict[str, Any]) -> None:
        self._evaluator, self._run, self._agents = evaluator, run, agents
        self.best = BestBrains(run, agents)
        self.steps_spent = 0
        self._next_duel = 0.0
        self._must_mix: list[str] = []
        """The brains whose greedy play has been beaten. Self-play goes in circles, so later duels may not show it."""
        self._matches = _most_matches(evaluator.env, agents)

    def is_affordable(self, steps: int) -> bool:
        """Says whether the budget allows for an evaluation before the last, at this point of the run."""
        share = self._run.config.eval.share
        is_on_pace = self.steps_spent <= (1 - _MOST_FOR_ONE) * share * steps
        leaves_enough = self.steps_spent <= (1 - _MOST_FOR_ONE - _KEPT_FOR_THE_LAST) * self._budget(steps)
        return not share or (is_on_pace and leaves_enough)

    def __call__(self, steps: int, is_last: bool, deadline: float, interrupter: Interrupter) -> dict[str, Figures]:
        """Returns each brain's figures and keeps the best brains. If it is interrupted, nothing has changed."""
        budget = self._budget(steps)
        most = (max(0.0, budget - self.steps_spent) if is_last else _MOST_FOR_ONE * budget) / self._matches
        enough = most if is_last else _AIMED_AT * budget / self._matches
        matches = _Matches(self._evaluator, self._agents, Cutoff(most, deadline, interrupter), enough, self._matches)
        holds_duels = is_last or steps >= self._next_duel
        verdicts = {name: self._try_out(name, matches, holds_duels) for name in self._agents}
        if interrupter.should_stop:
            return {}
        for name, (results, acting, is_exploitable, is_beaten) in verdicts.items():
            if acting:
                self._agents[name].policy.acting = acting
            if is_beaten:
                self._must_mix.append(name)
            rescore = functools.partial(matches.rescore, name)
            is_stale = (is_exploitable and self.best.let_it_sample(name)) or self._meets_learners(name)
            if not (matches.ran_out_of_time and name in self.best.scores):
                self.best.consider(name, results, steps, most, rescore, is_stale)
        self.steps_spent += matches.steps
        if holds_duels:
            self._next_duel = steps + _BETWEEN_DUELS * self._run.config.planned_steps
        return {name: verdict.results.figures() for name, verdict in verdicts.items()}

    def take_up_best(self, steps: int) -> bool:
        """Scores a resumed run's best brains again. Returns whether that shows that the rules have changed."""
        matches = _Matches(self._evaluator, self._agents, Cutoff(), math.inf, self._matches)
        most, changes = _MOST_FOR_ONE * self._budget(steps) / self._matches, []
        for name in self._agents:
            has_changed = self.best.take_up(name, most, functools.partial(matches.rescore, name))
            changes.append(has_changed and not self._meets_learners(name))
        self.best.save()
        return any(changes)

    def state(self) -> State:
        """Returns the steps that evaluation has spent, and what its duels have shown."""
        return {"steps_spent": self.steps_spent, "next_duel": self._next_duel, "must_mix": self._must_mix}

    def restore(self, state: State) -> None:
        """Takes up what `state` returned."""
        self.steps_spent, self._next_duel, self._must_mix = state["steps_spent"], state["next_duel"], state["must_mix"]

    def _meets_learners(self, brain: str) -> bool:
        """Says whether a brain is scored beside others that go on learning, so that its old scores say little."""
        return not all(self._evaluator.env.brains[other].has_script for other in self._agents if other != brain)

    def _budget(self, steps: int) -> float:
        config = self._run.config
        return config.eval.share * (max(config.steps, steps) or config.planned_steps) or math.inf

    def _try_out(self, brain: str, matches: "_Matches", holds_duels: bool) -> "_Verdict":
        """Scores a brain and, if it is time to, finds out whether it should act greedily or sample."""
        policy = policy_if_any(self._agents[brain])
        # A policy that explores by acting at random now and then has learnt no mixed strategy.
        may_mix = policy and not policy.epsilon and _may_have_rivals(self._evaluator.env, brain, self._agents)
        if not policy or brain in self._must_mix or (may_mix and not holds_duels):
            return _Verdict(matches.score(brain, None))
        greedy, sampled = matches.score(brain, "greedy"), matches.score(brain, "sampled")
        is_exploitable = is_beaten = False
        if may_mix:
            episodes = _EPISODES_OF_A_DUEL if self._run.config.eval.share else 0
            duels = matches.duel(brain, "greedy", episodes), matches.duel(brain, "sampled", episodes)
            if meets_rivals(duels[1]):
                is_beaten = greedy_is_beaten(*duels)
                is_exploitable = is_beaten or not greedy_is_safe(*duels)
        if is_exploitable or sampling_scores_more(greedy, sampled):
            return _Verdict(sampled, "sampled", is_exploitable, is_beaten)
        return _Verdict(greedy, "greedy")


class _Verdict(NamedTuple):
    """Holds what one evaluation found out about one brain."""

    results: EpisodeResults
    acting: Acting | None = None
    """The way of acting that played better and had those results, if both were tried."""
    is_exploitable: bool = False
    is_beaten: bool = False


class _Matches:
    """Plays the matches of one evaluation, which share its time evenly, and adds up their steps."""

    def __init__(self, evaluator: Evaluator, agents: dict[str, Any], cutoff: Cutoff, enough: float, count: int) -> None:
        self._evaluator, self._agents, self._cutoff, self._enough, self._left = evaluator, agents, cutoff, enough, count
        self.steps = 0
        self.ran_out_of_time = False

    def score(self, brain: str, acting: Acting | None) -> EpisodeResults:
        """Plays against scripts, other brains or random play, as `eval` does."""
        return self._play(brain, self._copy(brain, acting), self._usual_rival(), self._cutoff.steps, self._enough)

    def rescore(self, brain: str, policy: Policy, episodes: int, most_steps: float) -> EpisodeResults:
        """Plays a stored policy against the usual rivals."""
        player = policy.frozen_copy()
        return self._play(brain, player, self._usual_rival(), most_steps, math.inf, episodes=episodes)

    def duel(self, brain: str, acting: Acting, episodes: int) -> EpisodeResults:
        """Plays against the learning brains as they sample their actions."""
        usual = self._usual_rival()

        def rival(name: str, is_scored: bool) -> Actor | None:
            return self._copy(name, "sampled", seed=1) if name in self._agents else usual(name, is_scored)

        player = self._copy(brain, acting)
        return self._play(
            brain, player, rival, self._cutoff.steps, self._enough, episodes=episodes, notes_openings=True
        )

    def _play(
        self, brain: str, player: Actor, rival: Any, most: float, enough: float, **options: Any
    ) -> EpisodeResults:
        now = time.perf_counter()
        deadline = now + (self._cutoff.deadline - now) / max(1, self._left)
        cutoff = Cutoff(most, deadline, self._cutoff.interrupter)
        results = self._evaluator.play(brain, player, rival, cutoff=cutoff, enough_steps=enough, **options)
        self.steps, self._left = self.steps + results.steps, self._left - 1
        self.ran_out_of_time |= results.was_cut_off and time.perf_counter() > deadline
        return results

    def _usual_rival(self) -> Any:
        others = len(self._agents) > 1
        return self._evaluator.usual_rival({name: self._copy(name, None) for name in self._agents if others})

    def _copy(self, brain: str, acting: Acting | None, seed: int = 0) -> Actor:
        agent: Actor = self._agents[brain]
        if not (policy := policy_if_any(agent)):
            return agent
        copy = policy.frozen_copy(seed)
        copy.acting = acting or policy.acting
        return copy


def _may_have_rivals(env: BatchedEnv, brain: str, learners: Collection[str]) -> bool:
    return env.brains[brain].side_count > 1 or len(learners) > 1


def _most_matches(env: BatchedEnv, learners: Collection[str]) -> int:
    """Counts an evaluation's matches: each brain greedy and sampled, both again in duels, and a rescore of its best."""
    return sum(5 if _may_have_rivals(env, brain, learners) else 3 for brain in learners)
