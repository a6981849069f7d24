"""Names keys, and finds which key of a person's own keyboard layout each stands for.

A key is known by its pygame key code. Its place is where an American keyboard has it, and its label is what the
person's layout prints on it.
"""

import functools
import re
import string
from collections.abc import Collection, Iterable
from typing import Any

import pygame

from simbridge.core.errors import GameError, unknown

_US_KEY_AT = {
    getattr(pygame, f"KSCAN_{name.upper()}"): ord(key)
    for name, key in [
        *zip(*[string.ascii_lowercase + string.digits] * 2, strict=True),
        *[("minus", "-"), ("equals", "="), ("leftbracket", "["), ("rightbracket", "]"), ("backslash", "\\")],
        *[("semicolon", ";"), ("apostrophe", "'"), ("grave", "`"), ("comma", ","), ("period", "."), ("slash", "/")],
    ]
}
_PLACE_OF = {key: place for place, key in _US_KEY_AT.items()}
_DIGITS = frozenset(map(ord, string.digits))
_OPPOSITE_KEYS = {"wasd": ("ws", "ad"), "ijkl": ("ik", "jl")}
_LATIN = range(0x21, 0x250)
_SCANCODES = 512
_EVERYDAY_NAMES = {
    "shift": (pygame.K_LSHIFT, pygame.K_RSHIFT),
    "ctrl": (pygame.K_LCTRL, pygame.K_RCTRL),
    "alt": (pygame.K_LALT, pygame.K_RALT),
    "enter": (pygame.K_RETURN, pygame.K_KP_ENTER),
    "esc": (pygame.K_ESCAPE,),
}


def key_codes(key: str | int) -> tuple[int, ...]:
    """Returns the keys that a name such as "left shift", or a constant such as `pygame.K_LSHIFT`, stands for."""
    if isinstance(key, str) and len(key) == 1:
        return (ord(key.lower()[0]),)
    if isinstance(key, str) and _plain(key) in _codes_by_name():
        return _codes_by_name()[_plain(key)]
    if (key,) in _codes_by_name().values():
        return (int(key),)
    names = [pygame.key.name(codes[0]) for codes in _codes_by_name().values()]
    raise GameError(
        unknown("key", str(key), names).partition(" Choose from")[0]
        + " Keys have pygame's names, such as 'a', '1', 'space', 'left' and 'left shift'."
    )


class Keyboard:
    """Finds the key that a person means, among those of a game's actions.

    WASD, IJKL and digits are chosen for where they are, so they go by place. Other letters are chosen for what they
    stand for, so they go by label. Either kind also answers the other way, where that key has no other use.
    """

    def __init__(self, keys_by_action: Iterable[Collection[int]]) -> None:
        actions = [set(keys) for keys in keys_by_action]
        self._keys = set[int]().union(*actions)
        # An action that has A, B and C is spelling something, or choosing from a list.
        steering = {key for keys in actions if not keys >= set(b"abc") for key in keys}
        self._by_place = self._keys & _DIGITS
        for cluster, pairs in _OPPOSITE_KEYS.items():
            if any(steering >= set(pair.encode()) for pair in pairs):
                self._by_place |= steering & set(cluster.encode())

    def meant_by(self, event: pygame.event.Event, own: Collection[int] = ()) -> int | None:
        """Returns the game's key that a key event means, or else one of a window's `own`, or None."""
        return self._meant(event.key, getattr(event, "scancode", 0), own)

    def label_of(self, key: int, own: Collection[int] = ()) -> str | None:
        """Returns what to tell the person to press for a key, or None if nothing on their layout means it."""
        scancodes: Any = range(_SCANCODES)
        places = pygame.key.ScancodeWrapper(scancodes)  # it looks key codes up in the present layout
        if key in _DIGITS or (key not in self._by_place and places[key] and self._meant(key, places[key], own) == key):
            return _name_of(key)
        place = _PLACE_OF.get(key, 0)
        label = next((code for code in _LATIN if place and places[code] == place), 0)
        if self._meant(label if place else key, place, own) != key:
            return None
        return _name_of(label or key)  # keyboards of other alphabets show the American letters too

    def _meant(self, label: int, place: int, own: Collection[int]) -> int | None:
        placed = _US_KEY_AT.get(place)
        if placed in self._by_place:
            return placed
        if (label in self._keys or label in own) and label not in self._by_place:
            return label
        for key in placed, label:
            if key in self._keys:
                return key
        return placed if placed in own and label not in _LATIN else None


def _name_of(key: int) -> str:
    if key == pygame.K_ESCAPE:
        return "ESC"
    name = chr(key) if key in _LATIN else pygame.key.name(key).replace(" ", "-") or chr(key)
    return name.upper() if len(name.upper()) == len(name) else name


def _plain(name: str) -> str:
    return re.sub(r"^k_|[ _]", "", name.lower()).replace("keypad", "kp")


@functools.cache
def _codes_by_name() -> dict[str, tuple[int, ...]]:
    """Returns the key codes for each name. `pygame.key.key_code` would do, but it needs an open display."""
    constants = {name: code for name, code in vars(pygame).items() if name.startswith("K_") and code}
    named = [*((pygame.key.name(code), code) for code in constants.values()), *constants.items()]
    return {_plain(name): (code,) for name, code in named if _plain(name)} | _EVERYDAY_NAMES
