"""Says which rows of a port's arrays an actor is to work on in a tick, in a form that machine code can read."""

from typing import NamedTuple, Self

import numpy as np

from simbridge.core.arrays import NO_ROWS, Bools, Floats, Indices, shared_arange

NO_MASKS: Bools = np.zeros((1, 0), np.bool_)
"""This stands for the masks of a brain that has none, so that every choice is allowed."""


class SlotRows(NamedTuple):
    """Lists some of an actor's slots, each with the row of the arrays that holds its numbers."""

    slots: Indices
    rows: Indices
    flags: Bools = np.zeros(0, np.bool_)
    """If this is not empty, `selected` first fills in `slots` and `rows` with those whose row is flagged here."""
    row_of_slot: Indices = NO_ROWS

    @classmethod
    def of_slots(cls, slots: Indices) -> Self:
        """Selects the given slots, whose numbers are in rows 0, 1, 2 and so on."""
        return cls(slots.copy(), shared_arange(len(slots)))  # the caller's array may be read-only

    @classmethod
    def of_flagged(cls, flags: Bools, row_of_slot: Indices) -> Self:
        """Selects, anew at each tick, the slots whose rows are flagged at that moment."""
        return cls(np.empty_like(row_of_slot), np.empty_like(row_of_slot), flags, row_of_slot)


def selected(selection: SlotRows) -> tuple[Indices, Indices]:
    """Returns the selected slots and their rows. Compiled code calls this."""
    count = 0 if len(selection.flags) else len(selection.slots)
    for slot in range(len(selection.row_of_slot)):
        selection.slots[count], selection.rows[count] = slot, selection.row_of_slot[slot]
        count += selection.flags[selection.row_of_slot[slot]]
    return selection.slots[:count], selection.rows[:count]


class Requests(NamedTuple):
    """Asks an actor for decisions: it reads the selected rows, and writes the same rows of `actions`."""

    selection: SlotRows
    observations: Floats
    masks: Bools
    actions: Floats
