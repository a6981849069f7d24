"""Replaces masked vector loads and stores in a tile with plain ones and a blend.

An `if` in a system becomes masked accesses, which are slow and must wait for their mask. LLVM may not touch the other
lanes, but the engine may: they are the neighbouring worlds, and the same thread owns them.
"""

import itertools
import re

SAFE_TO_BLEND = 2
"""The alignment that marks such an access. No other note on it lasts through the vectoriser."""

_ACCESS = rf"ptr (?:\w+ )*align {SAFE_TO_BLEND} (?P<address>\S+), (?P<mask><\d+ x i1> [^),\s]+)"
_MASKED_STORE = re.compile(
    rf"(?:tail )?call void @llvm\.masked\.store\.[\w.]+\((?P<type><\d+ x \w+>) (?P<value>.+?), {_ACCESS}\),.*!tbaa.*"
)
_MASKED_LOAD = re.compile(
    rf"(?:tail )?call (?P<type><\d+ x \w+>) @llvm\.masked\.load\.[\w.]+\({_ACCESS}, (?P=type) poison\),.*!tbaa.*"
)


def blend_masked_accesses(llvm_text: str) -> str:
    """Returns optimised LLVM IR with each masked access that is marked as safe replaced by a plain one."""
    numbers = itertools.count()

    def blend(store: re.Match[str]) -> str:
        vector, name = store["type"], f"%blend.{next(numbers)}"
        return (  # volatile, or the code generator would put the masked store together again
            f"{name}.old = load volatile {vector}, ptr {store['address']}, align 4\n"
            f"{name} = select {store['mask']}, {vector} {store['value']}, {vector} {name}.old\n"
            f"store {vector} {name}, ptr {store['address']}, align 4"
        )

    return _MASKED_LOAD.sub(r"load \g<type>, ptr \g<address>, align 4", _MASKED_STORE.sub(blend, llvm_text))
