"""Provides a loop that collects in the background while its caller learns."""

import threading
from collections.abc import Mapping
from typing import Any, Self

from simbridge.core.errors import UsageError
from simbridge.core.protocols import ActMode, Actor
from simbridge.core.python_worlds import AnyEnv
from simbridge.loops.loop import AgentEnvLoop
from simbridge.runtime.driver import policy_if_any
from simbridge.runtime.interrupter import Interrupter

_SECONDS_BETWEEN_LOOKS = 0.002


class AsyncAgentEnvLoop(AgentEnvLoop):
    """An `AgentEnvLoop` that collects steps in another thread while you learn from the earlier ones.

    It acts with a copy of each policy, which only `update_policy` changes. Use it in a `with` block, or call `close`.
    An error in the background is raised by the next `run_steps`.

    Args:
        env: what `simbridge.make_env` returns, one `Env`, or a list of them.
        players: an agent or a policy, or several by the name of their brain.
        mode: whether the copies sample their actions, or play as well as they can.
        ahead: about the most steps that it collects before you take them.
        seed: picks the copies' random streams.

    Example:
        ```python
        with simbridge.AsyncAgentEnvLoop(env, agent, ahead=200) as loop:
            buffer.extend(loop.run_steps(200))
            agent.opt(buffer)
            loop.update_policy(agent)
        ```
    """

    def __init__(
        self,
        env: AnyEnv,
        players: Actor | Mapping[str, Actor],
        mode: ActMode = ActMode.EXPLORE,
        *,
        ahead: int = 1024,
        seed: int = 0,
    ) -> None:
        if ahead < 1:
            raise UsageError(f"ahead is a number of steps from 1 up, not {ahead}.")

        def copy(actor: Any) -> Actor:
            return policy.frozen_copy(seed) if (policy := policy_if_any(actor)) else actor

        by_brain = {name: copy(actor) for name, actor in players.items()} if isinstance(players, Mapping) else None
        super().__init__(env, by_brain or copy(players), mode)
        self._ahead = ahead
        self._closing = Interrupter()
        self._error: BaseException | None = None
        self._has_steps, self._has_room = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_ahead, name="simbridge-collector", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops the background thread, and waits for it to end."""
        self._closing.stop()
        self._thread.join()

    def _refill(self, interrupter: Interrupter | None, is_stale: bool) -> None:
        self._has_room.set()
        self._has_steps.wait(_SECONDS_BETWEEN_LOOKS)
        self._has_steps.clear()
        if not self._pending and not self._thread.is_alive():
            raise self._error or UsageError("The loop is closed.")

    def _keep_ahead(self) -> None:
        try:
            while not self._closing.should_stop:
                if len(self._pending) < self._ahead and self._lock.acquire(timeout=_SECONDS_BETWEEN_LOOKS):
                    try:
                        self._pending.extend(self._collect(self._closing))
                    finally:
                        self._lock.release()
                    self._has_steps.set()
                else:
                    self._has_room.wait(_SECONDS_BETWEEN_LOOKS)
                    self._has_room.clear()
        except BaseException as error:
            self._error = error
