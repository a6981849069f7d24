"""Says where and why a user's own loss or op does not compile."""

import linecache
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from simbridge.core.errors import UsageError
from simbridge.jit import pipeline
from simbridge.jit.sites import ENGINE

_ALLOWED = (
    "Compiled code works on numbers, arrays and tuples, with `if`, loops, `math` and your own functions. It cannot "
    "make arrays, lists or dicts, or call torch. Write `max(array)` for `array.max()`."
)


@contextmanager
def explaining_mistakes(outermost: Any) -> Iterator[None]:
    """Turns numba's error about a function from outside this package into one that shows the line and the cause."""
    earlier = len(pipeline.failures)
    try:
        yield
    except Exception as last_error:
        failures = [*pipeline.failures[earlier:], (outermost, last_error)]
        del pipeline.failures[earlier:]
        for function, error in failures:
            if not (file := function.__code__.co_filename).startswith((ENGINE, "<")):
                place = getattr(error, "loc", None)
                line = place.line if place and place.filename == file else function.__code__.co_firstlineno
                raise UsageError(
                    f'{function.__code__.co_name} does not compile.\n  File "{file}", line {line}\n'
                    f"    {linecache.getline(file, line).strip()}\nCause: {_cause(error)}\n{_ALLOWED}"
                ) from None
        raise


def _cause(error: Exception) -> str:
    if isinstance(error, KeyError):  # numba's word for an attribute that a record lacks
        return f"The config has no int, float or bool field {error}. Is the agent's `config:` the class that has it?"
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    if ours := re.search(r"TypingError: (A pass through a network .*)", text):
        return ours[1]
    rows = [row.strip() for row in text.splitlines()]
    return " ".join([row for row in rows if row and not row.startswith("Failed in ")][:2])[:300]
