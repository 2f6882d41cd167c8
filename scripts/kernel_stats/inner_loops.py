"""Finds a mat-vec's inner loops in machine code, and gives each to its kind of weights.

The kernel has a loop for each kind, each under an `if` of its own, one after the other. Mesa keeps such loops
in their order. It unrolls only those whose trip count it knows or guesses, and any loop that is left still
does one iteration of the source at a time. Code of any other shape gets no figure rather than a wrong one.
"""

from dataclasses import dataclass
from itertools import pairwise

from .control_flow import ControlFlow, Loop
from .disassembly import Program

# No instruction does more: a dot product of packed bytes has four, and so has a dual-issue pair of F16 ones.
MOST_PRODUCTS_PER_INSTRUCTION = 4


class UnclearLoops(Exception):
    """The machine code does not show which loop belongs to which kind."""


@dataclass(frozen=True)
class InnerLoop:
    instructions: int
    """A static count, which takes in both sides of every branch."""
    lines: range
    """Where it is in the program's listing, from 0."""


def find(program: Program, kinds: int, weights_per_iteration: int) -> list[InnerLoop]:
    """The inner loop of each kind, in the order of the kinds."""
    flow = ControlFlow(program)
    all_loops = flow.loops()
    # Loops that stage a codebook, search for a piece or add up partial sums multiply too little.
    candidates = [loop for loop in all_loops if most_products(program, loop) >= weights_per_iteration]
    loops = [loop for loop in candidates if not encloses_any(loop, candidates)]

    if len(loops) != kinds:
        raise UnclearLoops(f"the number of loops that multiply weights is {len(loops)}, not {kinds}")
    if any(encloses_any(loop, all_loops) for loop in loops):
        raise UnclearLoops("its inner loop holds another loop, whose trip count is unknown")
    # Apple's code runs through both sides of a branch under a mask, so only the other targets can show this.
    if not all(flow.leads_to(first, second) for first, second in pairwise(loops)):
        raise UnclearLoops(
            "its loops are alternatives, which a compiler may swap; give each kind its own `if`"
        )
    return [measure(program, loop) for loop in loops]


def find_main(program: Program, products_per_iteration: int) -> InnerLoop:
    """The main loop of a shader that also has loops for leftover columns and rows, as llama.cpp's do.

    Those for leftover columns multiply half as much or less, and one for leftover rows takes more
    instructions, since it tests each row.
    """
    all_loops = ControlFlow(program).loops()
    loops = [loop for loop in all_loops if not encloses_any(loop, all_loops)]
    most = max((multiplications(program, loop) for loop in loops), default=0)
    if MOST_PRODUCTS_PER_INSTRUCTION * most < products_per_iteration:
        raise UnclearLoops("no loop multiplies that many weights")
    candidates = [measure(program, loop) for loop in loops if multiplications(program, loop) > 0.75 * most]
    return min(candidates, key=lambda loop: loop.instructions)


def multiplications(program: Program, loop: Loop) -> int:
    return sum(program.instructions[index].multiplies for index in loop)


def most_products(program: Program, loop: Loop) -> int:
    return MOST_PRODUCTS_PER_INSTRUCTION * multiplications(program, loop)


def encloses_any(loop: Loop, others: list[Loop]) -> bool:
    return any(other < loop for other in others)


def measure(program: Program, loop: Loop) -> InnerLoop:
    body = [program.instructions[index] for index in sorted(loop)]
    return InnerLoop(
        instructions=sum(not instruction.is_hint for instruction in body),
        lines=range(body[0].line, body[-1].line + 1),
    )
