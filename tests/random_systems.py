"""Writes random snippets of a system's code, for comparing compiled code with Python.

To cover more of the language, add templates to EXPRESSIONS or STATEMENTS. In a template, {int}, {float} and {bool}
stand for a random expression of that type, {small} for a whole number near zero, and {block} for more statements.
"""

import random
import re
import textwrap

PRELUDE = """
import math
from enum import IntEnum
from typing import NamedTuple
import numpy as np
from simbridge import Array, Kind, array, clamp

class Way(IntEnum):
    LEFT, STAY, RIGHT = -1, 0, 1

class Pair(NamedTuple):
    count: int
    size: float

class Case(Kind):
    number: int
    i: int
    j: int
    x: float
    y: float
    flag: bool
    way: Way
    stored: int
    cells: Array[int] = array(3)
    results: Array[int] = array(9)
    finished: bool

PRIMES, BYTES, HALVES = (2, 3, 5, 7), np.array([0, 7, 200, 255], np.uint8), np.array([0.1, -2.5, 3], np.float32)

def halve(number):
    return number // 2

def rough(number):
    '''Drops the last bits, in which one C library differs from another.'''
    return float(np.float32(number))

def triangle(number):
    return 0 if number <= 0 else number + triangle(number - 1)

def record(case, n, v, p):
    '''Keeps every bit of the three variables, in pieces that fit in fields.'''
    fraction, exponent = math.frexp(v if math.isfinite(v) else 0.0)
    for at, whole in ((0, n), (3, int(fraction * 2.0**53))):
        case.results[at], case.results[at + 1], case.results[at + 2] = whole >> 44, (whole >> 22) % 2**22, whole % 2**22
    case.results[6], case.results[7] = exponent, p
    case.results[8] = 3 if v != v else 2 * (v == math.inf) + (v == -math.inf)
    case.finished = True
"""

LEAVES = {
    "int": ["n", "n", "case.i", "case.j", "case.j", "1", "2", "-3", "7", "1000003", "(case.j << 32)", "case.cells[1]"],
    "float": ["v", "v", "case.x", "case.y", "case.y", "0.5", "-2.0", "1.25", "1000.0"],
    "bool": ["p", "case.flag", "(case.i < case.j)", "(case.x > 0)"],
    "small": ["(case.j % 4)", "(case.i % 7 - 3)", "(n % 3)", "1", "2", "-1"],
}

EXPRESSIONS = {
    "int": [
        *(f"({{int}} {sign} {{int}})" for sign in ("+", "-", "*", "*", "//", "%", "&", "|", "^")),
        *(f"({{bool}} {sign} {{int}})" for sign in ("+", "-", "*", "//", "%", "&")),
        *(f"({{bool}} {sign} {{bool}})" for sign in ("+", "-", "*", "<<", "//", "**")),
        *(f"{name}({{float}})" for name in ("int", "round", "math.floor", "math.ceil", "math.trunc")),
        *(f"{name}({{int}})" for name in ("-", "+", "~", "abs", "int", "round", "math.floor", "halve")),
        *(f"{name}({{int}}, {{int}})" for name in ("min", "max")),
        "({int} << {small})", "({int} << case.i % 70)", "({int} >> {int})", "((case.j ^ {int}) ** {small})",
        "pow({int}, {small})",
        "((case.i % 5 - 2) ** ({int} % 80))", "divmod({int}, {int})[{small} % 2]", "-({bool})", "abs({bool})",
        "({int} if {bool} else {int})", "({int} or {int})", "({int} and {int})", "clamp({int}, -5, {int})",
        "(((n ^ {int}) * 6364136223846793005 + {int}) & 0xFFFFFFFF)",
        "(((n + {int}) * 0x9E3779B97F4A7C15 ^ {int}) % 1024)",
        "PRIMES[{small}]", "[{int}, {int}, n][{small}]", "case.cells[{small}]", "int(BYTES[{small}] - BYTES[1])",
        "(case.way * {int})", "abs(case.way)", "len(range({small}, {small} * 3, {small}))", "triangle({small})",
        "Pair({int}, {float}).count", "sum([{int}, {int}])", "sum(({int}, {int}))", "max([{int}, {int}])",
        "sorted([{int}, n, {int}])[1]",
    ],
    "float": [
        *(f"({{float}} {sign} {{float}})" for sign in ("+", "-", "*", "/", "//", "%")),
        *(f"({{float}} {sign} {{int}})" for sign in ("+", "*", "/", "//", "%")),
        *(f"({{int}} {sign} {{float}})" for sign in ("-", "/", "//", "%")),
        *(f"rough(math.{name}({{float}}))" for name in ("exp", "log", "log2", "asin", "atan", "tanh", "tan")),
        *(f"rough(math.{name}({{float}}, {{float}}))" for name in ("atan2", "pow", "hypot")),
        "math.sqrt({float})", "math.fabs({float})",
        *(f"{name}({{float}}, {{float}})" for name in ("min", "max", "math.copysign")),
        "({int} / {int})", "({float} * {bool})", "rough(({float}) ** {small})", "rough(abs({float}) ** {float})",
        "-({float})",
        "abs({float})", "float({int})", "round({float}, {small})", "round({float} / 1000, 2)", "math.sqrt({int})",
        "({float} if {bool} else {float})", "({float} or {float})", "float(max({int}, {float}))",
        "rough(math.log({int}))",
        "min({float}, {float}, {float})", "max([{float}, {float}])", "min(({float}, {float}))", "math.radians({float})",
        "divmod({float}, {float})[1]", "float(HALVES[{small}] * {float})", "Pair({int}, {float}).size",
        "float([{int}, {float}][{small}])", "(case.way * {float})", "sum([{float}, v, {float}])",
        "math.degrees({float})",
    ],
    "bool": [
        *(f"({{{left}}} {sign} {{{right}}})" for sign in ("<", "==", ">=", "!=")
          for left, right in (("int", "int"), ("float", "float"), ("int", "float"))),
        *(f"({{bool}} {sign} {{bool}})" for sign in ("and", "or", "&", "|", "^", "==", "<", "is")),
        "(not {bool})", "(not {int})", "(not {float})", "bool({float})", "({int} < {int} <= {float})",
        "(case.way is Way.LEFT)", "(case.way is not Way.STAY)", "(Way({small}) == case.way)", "math.isnan({float})",
        "({int} in PRIMES)", "({small} in [{small}, 0])", "({small} in range({small}))",
        "(({int}, {int}) < ({int}, 2))",
    ],
}  # fmt: skip

STATEMENTS = [
    "n = {int}", "v = {float}", "p = {bool}", "n = {int}", "v = {float}", "p = {bool}",
    "n += {int}", "n *= {int}", "n //= {int}", "n ^= {int}", "v -= {float}", "v /= {int}", "n, v = {int}, {float}",
    "case.stored = {int}", "case.stored += {int}", "case.cells[{small}] += {int}",
    "case.x = {float} % 1000\nv = case.x",
    "if {bool}:\n{block}", "if {float}:\n{block}\nelse:\n{block}",
    "for k in range({small}, 3):\n{block}\n    n -= k",
    "for k in PRIMES:\n    if {bool}:\n        break\n{block}\nelse:\n    n += 1",
    "left = {small}\nwhile left > 0:\n    left -= 1\n    n = {int}",
    "items = [{int}, {int}]\nalias = items\nalias.append({int})\nitems[{small}] = {int}\nn = alias.pop({small})",
    "grid = np.arange(4.0)\ngrid[{small}] = {float}\ngrid[1:] += grid[:-1]\nv = float(grid[{small}])",
    "heat = np.full(2, case.x, np.float32)\nheat *= case.y\nv = float(heat[0] / 3 - 0.1)\np = bool(heat[1] > 0.1)",
    "board = np.arange(50, 53).astype(np.int8)\nn = int(((board * case.j + 7) // 3)[{small}])",
    "row = np.arange(5)\nrow[1:] = row[:-1]\nn = int(row[{small}:][{small}])",
    "try:\n    n = {int}\nexcept Exception:\n    n = -1",
]  # fmt: skip


class Writer:
    def __init__(self, seed):
        self._random = random.Random(seed)

    def snippet(self):
        """Statements that change the variables n, v and p, and the fields of `case`."""
        return "\n".join(self._fill(self._random.choice(STATEMENTS), 2) for _ in range(2))

    def _fill(self, template, depth):
        return re.sub(r"\{(\w+)\}", lambda gap: self._write(gap[1], depth), template)

    def _write(self, kind, depth):
        if kind == "block":
            simple = [statement for statement in STATEMENTS if depth > 1 or "{block}" not in statement]
            return textwrap.indent(self._fill(self._random.choice(simple), depth - 1), "    ")
        if depth <= 0 or kind not in EXPRESSIONS or self._random.random() < 0.15:
            return self._random.choice(LEAVES[kind])
        return self._fill(self._random.choice(EXPRESSIONS[kind]), depth - 1)


def module_of(snippets):
    """The source of a module whose function `system` runs the snippet that `case.number` chooses."""
    branches = "".join(f"if case.number == {n}:\n{textwrap.indent(code, '    ')}\n" for n, code in enumerate(snippets))
    body = f"n, v, p = case.i * case.j, case.x * case.y, case.flag\n{branches}record(case, n, v, p)"
    return f"{PRELUDE}\ndef system(case: Case):\n{textwrap.indent(body, '    ')}\n"
