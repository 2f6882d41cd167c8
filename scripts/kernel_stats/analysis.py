"""Turns the files that the layer saved for a pipeline into counts."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

from . import inner_loops, llama_cpp, matmul_loops
from .capture import WEIGHTS_PER_ITERATION, Pipeline
from .disassembly import Program
from .errors import StatsError
from .inner_loops import InnerLoop, UnclearLoops
from .matmul_loops import PRODUCTS_PER_ITERATION
from .targets import Target, Usage


@dataclass(frozen=True)
class Analysis:
    pipeline: Pipeline
    target: Target
    program: Program
    usage: Usage
    workgroup_bytes: int
    loops: list[InnerLoop]
    """The inner loop of each format. Empty unless the pipeline is a mat-vec or mat-mul with clear loops."""

    def instructions_per_weight(self, kind: int) -> float | None:
        if not (self.loops and self.pipeline.weights_per_iteration):
            return None
        return self.loops[kind].instructions / self.pipeline.weights_per_iteration[kind]

    def products_per_instruction(self, kind: int) -> float | None:
        products = self.pipeline.defines.get(PRODUCTS_PER_ITERATION)
        if not (self.loops and products):
            return None
        return products / self.loops[kind].instructions


def analyse(pipeline: Pipeline, target: Target, folder: Path) -> Analysis:
    try:
        usage = target.usage(read_statistics(folder / "statistics"))
        program = target.parse((folder / target.assembly_file).read_text(errors="replace"))
        check_complete(program, usage)
        workgroup_bytes = shared_size((folder / target.nir_file).read_text(errors="replace"))
        loops = find_loops(pipeline, target, program)
    except (FileNotFoundError, LookupError, ValueError) as error:
        raise StatsError(
            f"cannot read what Mesa made of {pipeline.title} for {target.name} ({error!r}); "
            "if its output has changed, update targets.py or disassembly.py in scripts/kernel_stats"
        ) from error
    return Analysis(pipeline, target, program, usage, workgroup_bytes, loops)


def read_statistics(path: Path) -> dict[str, int]:
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    return {name: int(float(value)) for name, value in rows}


def check_complete(program: Program, usage: Usage) -> None:
    """Holds the parser to the driver's own count, since disassembly may change with any release of Mesa."""
    # RADV counts only some of its hints.
    most = len(program.instructions)
    least = sum(not instruction.is_hint for instruction in program.instructions)
    if not least <= usage.instructions <= most:
        raise ValueError(f"parsed {most} instructions of {usage.instructions}")


def shared_size(nir: str) -> int:
    """Bytes of workgroup memory, from NIR, since only RADV has a statistic for it. NIR omits a size of 0."""
    match = re.search(r"^shared_size: (\d+)", nir, re.MULTILINE)
    return int(match[1]) if match else 0


def find_loops(pipeline: Pipeline, target: Target, program: Program) -> list[InnerLoop]:
    weights = pipeline.weights_per_iteration
    try:
        if PRODUCTS_PER_ITERATION in pipeline.defines:
            return matmul_loops.find(program, len(pipeline.formats))
        if pipeline.kernel == llama_cpp.KERNEL:
            return [inner_loops.find_main(program, weights[0] * pipeline.rows)]
        if weights:
            return inner_loops.find(program, len(weights), min(weights))
        if pipeline.kernel.endswith("matvec"):
            raise UnclearLoops(f"it does not define {WEIGHTS_PER_ITERATION}")
    except UnclearLoops as reason:
        print(f"warning: {target.name}: {pipeline.title} has no loop count: {reason}", file=sys.stderr)
    return []
