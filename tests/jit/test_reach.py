"""The cache's key changes with whatever compiled code can read, and with nothing else."""

import enum
import inspect
import sys
import textwrap
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pytest

from simbridge.jit import reach


def reading(source, expression="X"):
    scope = {"__name__": "game", "np": np, "enum": enum, "NamedTuple": NamedTuple}
    exec(f"{source}\ndef read():\n    return {expression}", scope)
    return scope


CONSTANTS = [
    ("", "$"),
    ("", "(lambda: [1, 2, 3, 4][$:])()"),
    ("X = (0, (0.5, $))", "X"),
    ("X = np.int64($)", "X"),
    ("X = np.float32(1 + $e-7)", "X"),
    ("X = (np.arange(2000) == 1000 + $,)", "X"),
    ("X = np.array([(1 + $e-12,)], [('a', 'f8')])[0]", "X"),
    ("class Metres(float):\n    __repr__ = lambda self: 'm'\nX = Metres($)", "X"),
    ("class X:\n    class Inner:\n        LOOT = (np.int8($),)", "X.Inner.LOOT"),
    ("class Base:\n    LOOT = $\nclass X(Base):\n    pass", "X.LOOT"),
    ("class Slim:\n    __slots__ = ('loot',)\nX = Slim()\nX.loot = $", "X.loot"),
    ("class X:\n    @staticmethod\n    def loot():\n        return $", "X.loot()"),
    ("class Rules:\n    @property\n    def loot(self):\n        return $\nX = Rules()", "X.loot"),
    ("class X(NamedTuple):\n    loot: int = $", "X().loot"),
    ("class X(enum.IntEnum):\n    A = $", "X.A"),
    ("class Side(enum.Enum):\n    A = $\n    __repr__ = lambda self: 'A'\nX = Side.A", "X.value"),
    ("def X(*, loot=$):\n    return loot", "X()"),
]


@pytest.mark.parametrize(("source", "expression"), CONSTANTS)
def test_a_changed_constant_changes_the_key_and_a_moved_line_does_not(source, expression):
    scopes = [
        reading(blank + source.replace("$", value), expression.replace("$", value))
        for blank, value in [("", "1"), ("\n\n", "1"), ("", "2")]
    ]
    for name in {"read", "X"} & scopes[0].keys():
        first, moved, changed = (reach.fingerprint(scope[name]) for scope in scopes)
        assert first == moved != changed


def test_an_attribute_that_is_not_read_does_not_count():
    keys = {reach.fingerprint(reading(f"class X:\n    A, B = 1, {b}", "X.A")["read"]) for b in (1, 2)}
    assert len(keys) == 1


def test_objects_that_properties_make_afresh_are_told_apart():
    source = """
        class Box:
            def __init__(self, n):
                self.n = n
        class Shelf:
            def __init__(self, n):
                self._n = n
            box = property(lambda self: Box(self._n))
        X, Y = Shelf(0), Shelf({})
    """
    scopes = [reading(textwrap.dedent(source).format(n), "X.box.n + Y.box.n") for n in (1, 2)]
    assert reach.fingerprint(scopes[0]["read"]) != reach.fingerprint(scopes[1]["read"])


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports came with Python 3.15")
def test_a_lazy_import_is_followed(monkeypatch):
    monkeypatch.setitem(sys.modules, "tuning", tuning := ModuleType("tuning"))
    for tuning.SPEED in 1, 2:
        assert reach.globals_used(reading("lazy from tuning import SPEED", "SPEED")["read"]) == {"SPEED": tuning.SPEED}


@pytest.fixture
def module_at(monkeypatch):
    def load(file):
        monkeypatch.setitem(sys.modules, "colorsys", module := ModuleType("colorsys"))
        module.__file__ = str(file)
        reach._shadows_library.cache_clear()
        return module

    yield load
    reach._shadows_library.cache_clear()


@pytest.mark.skipif(sys.platform == "win32", reason="symbolic links need a privilege there")
def test_the_standard_library_is_known_through_a_symbolic_link(module_at, tmp_path):
    (tmp_path / "lib").symlink_to(Path(inspect.__file__).parent)
    assert not reach.is_namespace(module_at(tmp_path / "lib" / "colorsys.py"))


def test_a_games_file_with_a_standard_name_is_its_own_even_under_pythons_prefix(module_at):
    assert reach.is_namespace(module_at(Path(sys.prefix) / "src" / "game" / "colorsys.py"))
