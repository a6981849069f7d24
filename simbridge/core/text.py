"""Users' text, made safe to show."""

import re


def printable(text: str) -> str:
    """Names come from files and users, so control characters are shown and not obeyed."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
