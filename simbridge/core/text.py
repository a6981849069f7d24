"""Makes users' text safe to show and to paste into a shell."""

import os
import re
import shlex


def printable(text: str) -> str:
    """Returns the text with control characters and stray bytes escaped, so that a terminal does not obey them."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: repr(match[0])[1:-1], text)


def quoted(word: str) -> str:
    """Returns the word as it must be typed in this system's shell."""
    if os.name != "nt":
        return shlex.quote(word)
    return word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"'
