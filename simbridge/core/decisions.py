"""States the open-decision rule, which compiled worlds and Python worlds both follow.

A slot holds at most one open decision, which collects rewards until the slot's next decision or the end of its life.
Only worlds apply the rule. Agents and loops learn from `port.closed` that a decision has closed.
"""

from typing import Any


def settle(slot: Any, terminated: bool, truncated: bool) -> bool:
    """Closes the slot's open decision, if it has one, and opens the next unless its life ends here.

    A world calls this whenever a slot must decide or its life ends. In between, it adds rewards to `slot.earned`.
    The slot's `closed`, `rewards`, `terminated` and `truncated` are its row of the port, and this returns whether it
    wrote them. A life that ends before its first decision closes nothing, but its end and its reward are reported.
    """
    life_ends = terminated | truncated
    has_outcome: bool = slot.open | life_ends
    if has_outcome:
        slot.closed, slot.terminated, slot.truncated = slot.open, terminated, truncated
        slot.rewards, slot.earned = slot.earned, 0.0
    slot.open = not life_ends
    return has_outcome
