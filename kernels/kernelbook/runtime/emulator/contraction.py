"""Fuses multiplications into additions, as ptxas does on the way from PTX to machine code.

A `mul` and an `add` that name no rounding mode may become one `fma`, which rounds once and so gives other
bits. That is how most fp16 arithmetic ends up. The rule here was read from ptxas's output, and the tests hold
it to that: a product is fused if every use of it is an addition in the same basic block. Of two products in
one addition, one that has no other use goes first, and otherwise the left one.
"""

import re
from typing import NamedTuple

from kernelbook.runtime.emulator.dataflow import Dataflow
from kernelbook.runtime.emulator.parsing import Instruction, Operand

#: The opcode that a fused product gets. It copies each of its two sources to a result.
FACTORS = "factors"
_PRODUCT = re.compile(r"mul((?:\.ftz)?)\.(f32|f64|b?f16(?:x2)?)")


class _Use(NamedTuple):
    addition: Instruction
    side: int  # which of its sources the product is
    negated: bool


def contract(flow: Dataflow) -> None:
    """Rewrite the products and their additions in place."""
    products = {
        each: uses
        for each in flow.code
        if (form := _PRODUCT.fullmatch(each.opcode)) and (uses := _uses(flow, each, each, form, False))
    }
    fused: set[Instruction] = set()
    order = sorted(
        products, key=lambda each: (len(products[each]) > 1, min(use.side for use in products[each]))
    )
    for product in order:
        if fused.isdisjoint(use.addition for use in products[product]):
            for use in products[product]:
                _fuse(product, use)
                fused.add(use.addition)


def _uses(
    flow: Dataflow, product: Instruction, holder: Instruction, form: re.Match[str], negated: bool
) -> list[_Use] | None:
    """The additions that `holder`'s result reaches by copies and negations, or None if it has other uses."""
    register = holder.results[0]
    if holder.guard or len(flow.writers[register]) > 1:
        return None
    uses = []
    for user in flow.readers[register]:
        if flow.block[user] != flow.block[product] or flow.position[user] <= flow.position[holder]:
            return None
        if user.name in ("mov", "neg") and len(user.sources) == len(user.results) == 1:
            further = _uses(flow, product, user, form, negated != (user.name == "neg"))
            if further is None:
                return None
            uses += further
        elif (
            user.opcode.replace(".sat", "") in (f"add{form[1]}.{form[2]}", f"sub{form[1]}.{form[2]}")
            and user.sources[0] != user.sources[1]
        ):
            uses.append(_Use(user, user.sources.index(register), negated))
        else:
            return None
    return uses


def _fuse(product: Instruction, use: _Use) -> None:
    addition = use.addition
    subtracts = addition.name == "sub"
    signs = ".negate_product" * (use.negated != (subtracts and use.side == 1))
    signs += ".negate_addend" * (subtracts and use.side == 0)
    addition.opcode = f"fma.rn{signs}{addition.opcode[3:]}"
    # A factor may be overwritten before the addition, so the product is replaced by copies of both.
    if product.name == "mul":
        product.opcode, product.results = FACTORS, [f"{product.results[0]} factor {i}" for i in range(2)]
    factors: list[Operand] = [*product.results]
    addition.sources = [*factors, addition.sources[1 - use.side]]
