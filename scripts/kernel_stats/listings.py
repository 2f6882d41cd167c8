"""Writes each pipeline's machine code to a file, for reading."""

import re
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from .analysis import Analysis


def keep(analyses: list[Analysis], folder: Path, mesa_version: str) -> list[Path]:
    """Writes files such as `m1/matvec-subgroup-Q8_0-rows1.txt`, and returns the path for each analysis."""
    paths = []
    uses: Counter[Path] = Counter()
    for analysis in analyses:
        stem = folder / analysis.target.name / file_stem(analysis)
        uses[stem] += 1
        # Pipelines that differ only in their defines are numbered.
        number = f"-{uses[stem]}" if uses[stem] > 1 else ""
        path = Path(f"{stem}{number}.txt")
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join([*header(analysis, mesa_version), "", *annotated_code(analysis), ""]))
        paths.append(path)
    return paths


def file_stem(analysis: Analysis) -> str:
    pipeline = analysis.pipeline
    stem = "-".join([pipeline.kernel, pipeline.variant, *pipeline.formats, f"rows{pipeline.rows}"])
    return re.sub(r"[^\w+=-]", "_", stem)


def header(analysis: Analysis, mesa_version: str) -> list[str]:
    usage = {**asdict(analysis.usage), "workgroup_bytes": analysis.workgroup_bytes}
    return [
        f"// {analysis.pipeline.title} for {analysis.target.name}, by Mesa {mesa_version}",
        "// " + " ".join(f"{name}={value}" for name, value in analysis.pipeline.defines.items()),
        "// " + " ".join(f"{name}={value}" for name, value in usage.items()),
    ]


def annotated_code(analysis: Analysis) -> list[str]:
    """The listing, with a comment before and after each inner loop."""
    lines = list(analysis.program.listing)
    for loop, weight_format in zip(analysis.loops, analysis.pipeline.formats, strict=False):
        opening = f"// inner loop of {weight_format}: {loop.instructions} instructions"
        lines[loop.lines[0]] = f"{opening}\n{lines[loop.lines[0]]}"
        lines[loop.lines[-1]] += f"\n// end of the inner loop of {weight_format}"
    return lines
