"""Finds a tiled mat-mul's inner loops in machine code.

An inner loop steps along the matrices' columns. One iteration dequantizes a tile of weights, loads a tile of
activations and multiplies them, so its count takes in all three. It is the only kind of loop with barriers.
"""

import re

from .control_flow import ControlFlow, Loop
from .disassembly import Program
from .inner_loops import InnerLoop, UnclearLoops, encloses_any, measure

PRODUCTS_PER_ITERATION = "PRODUCTS_PER_ITERATION"
# Apple's, AMD's and NVIDIA's instructions.
BARRIER = re.compile(r"\s(barrier|s_barrier|bar\.sync)\b")


def find(program: Program, kinds: int) -> list[InnerLoop]:
    """The inner loop of each kind of weights, in the order of the code."""
    all_loops = ControlFlow(program).loops()
    loops = [loop for loop in all_loops if has_barrier(program, loop)]
    if len(loops) != kinds:
        raise UnclearLoops(f"the number of loops with barriers is {len(loops)}, not {kinds}")
    if any(encloses_any(loop, all_loops) for loop in loops):
        raise UnclearLoops("its inner loop holds another loop, whose trip count is unknown")
    return [measure(program, loop) for loop in loops]


def has_barrier(program: Program, loop: Loop) -> bool:
    return any(BARRIER.search(program.listing[program.instructions[index].line]) for index in loop)
