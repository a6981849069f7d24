"""The classic games owe their speed to LLVM running each stage on several worlds at once."""

import re

import pytest
from numba.core import registry

from simbridge import Kind, Rng, Update, Worlds, load_game
from simbridge.jit import compile as compiling

# A store under an `if` needs these, which SSE and NEON lack.
HAS_MASKED_STORES = "+avx2" in registry.cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def has_vector_loop(llvm_text):
    """The loop vectoriser names its blocks so even where it has only unrolled a loop, so vectors must be there too."""
    return "vector.body" in llvm_text and re.search(r"(load|store) <\d+ x ", llvm_text) is not None


def vectorised_stages(game):
    """Says of each stage that runs in all worlds whether its loop over them is a vector loop, in the real kernel."""
    kernel = Worlds(game, 64, threads=1).backend.kernel
    compiled = next(result for result in compiling._entry_points.values() if result.entry_point is kernel)
    optimised = str(compiled.library._get_module_for_linking())  # which the cache keeps beside the machine code
    bodies = re.findall(r"^define [^\n]*@stage_([\w.]+)\((.*?)^}", optimised, re.MULTILINE | re.DOTALL)
    return {name: has_vector_loop(body) for name, body in bodies if not name.startswith("where")}


@pytest.mark.parametrize(
    ("name", "systems", "may_be_scalar", "need_masks"),
    [
        ("cartpole", {"swing", "judge", "see"}, set(), {"swing", "judge"}),
        # `score` draws random numbers, and LLVM finds `hit` worth vectorising only with AVX-512.
        ("pong", {"steer", "fly", "see"}, {"score", "hit"}, {"decode"}),
    ],
)
def test_a_classic_games_tick_is_vectorised(name, systems, may_be_scalar, need_masks):
    stages = vectorised_stages(load_game(name))
    assert systems <= stages.keys()
    scalar = {stage for stage, is_vectorised in stages.items() if not is_vectorised}
    assert scalar <= (may_be_scalar if HAS_MASKED_STORES else may_be_scalar | need_masks)


class Dot(Kind):
    x: float
    number: int = 27


def slide(dot: Dot):
    dot.x += 0.5


def loop_for_a_while(dot: Dot):
    while dot.number > 1:
        dot.number = 3 * dot.number + 1 if dot.number % 2 else dot.number // 2


def draw(dot: Dot, rng: Rng):
    dot.x += rng.random()


def test_stages_that_cannot_be_vectorised_are_told_apart():
    def game(app):
        app.time_limit = 10
        app.spawn(Dot())
        app.add_systems(Update, slide, loop_for_a_while, draw)

    stages = vectorised_stages(game)
    assert (stages["slide"], stages["loop_for_a_while"], stages["draw"]) == (True, False, False)
