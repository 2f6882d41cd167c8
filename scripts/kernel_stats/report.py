"""Prints the counts, as JSON or as a table."""

import json
import re
from dataclasses import asdict, dataclass

from .analysis import Analysis
from .targets import TARGETS

# Defines that only number or describe a pipeline's formats, which the table gives by name.
FORMAT_NUMBERING = re.compile(
    r"FORMATS|(KIND\d+|SLICE|TWO_PASSES)_\w+|ANY_WINDOW|SHORT_POINTS|CODEBOOK_(PAIRS|ELEMENTS)"
)


@dataclass(frozen=True)
class Record:
    """One format of one pipeline on one target. Only the counts of the inner loop are the format's own."""

    kernel: str
    variant: str
    format: str | None
    target: str
    rows: int
    instructions_per_weight: float | None
    products_per_instruction: float | None
    loop_instructions: int | None
    instructions: int
    registers: int
    spills: int
    scratch_bytes: int
    workgroup_bytes: int
    occupancy: int
    occupancy_unit: str
    subgroup_size: int
    defines: dict[str, int]
    mesa: str
    listing: str | None
    """The file that --keep wrote."""


def records_of(analysis: Analysis, mesa_version: str, listing: str | None) -> list[Record]:
    pipeline = analysis.pipeline
    formats: list[str | None] = [*pipeline.formats] or [None]
    return [
        Record(
            kernel=pipeline.kernel,
            variant=pipeline.variant,
            format=weight_format,
            target=analysis.target.name,
            rows=pipeline.rows,
            instructions_per_weight=analysis.instructions_per_weight(kind),
            products_per_instruction=analysis.products_per_instruction(kind),
            loop_instructions=analysis.loops[kind].instructions if analysis.loops else None,
            **asdict(analysis.usage),
            workgroup_bytes=analysis.workgroup_bytes,
            occupancy_unit=analysis.target.occupancy_unit,
            defines=pipeline.defines,
            mesa=mesa_version,
            listing=listing,
        )
        for kind, weight_format in enumerate(formats)
    ]


def print_json(records: list[Record]) -> None:
    print(json.dumps([asdict(record) for record in records], indent=2))


def print_tables(records: list[Record], mesa_version: str) -> None:
    print(f"Mesa {mesa_version}. These are static counts, without robust buffer access, and not timings.")
    for target in TARGETS.values():
        table = [record for record in records if record.target == target.name]
        if table:
            print(f"\n{target.name}: {target.description}. Occupancy is in {target.occupancy_unit}.")
            table.sort(key=lambda record: (record.kernel, record.rows, record.format or ""))
            print_aligned([cells(record, table) for record in table])


def cells(record: Record, table: list[Record]) -> dict[str, str]:
    per_weight = record.instructions_per_weight
    products = record.products_per_instruction
    return {
        "kernel": record.kernel,
        "variant": record.variant,
        "format": record.format or "-",
        "rows": str(record.rows),
        "per weight": "-" if per_weight is None else f"{per_weight:.1f}",
        "products per instruction": "-" if products is None else f"{products:.2f}",
        "instructions": str(record.instructions),
        "registers": str(record.registers),
        "spills": str(record.spills),
        "workgroup bytes": str(record.workgroup_bytes),
        "occupancy": str(record.occupancy),
        "defines": distinguishing_defines(record, table),
    }


def distinguishing_defines(record: Record, table: list[Record]) -> str:
    """The defines that tell a record from others with the same kernel, format and rows."""
    identity = (record.kernel, record.format, record.rows)
    alike = [other for other in table if (other.kernel, other.format, other.rows) == identity]
    return " ".join(
        f"{name}={value}"
        for name, value in record.defines.items()
        if not FORMAT_NUMBERING.fullmatch(name)
        and any(other.defines.get(name, value) != value for other in alike)
    )


def print_aligned(rows: list[dict[str, str]]) -> None:
    text_columns = {"kernel", "variant", "format", "defines"}
    heading = {column: column for column in rows[0]}
    widths = {column: max(len(row[column]) for row in [heading, *rows]) for column in heading}
    for row in [heading, *rows]:
        padded = [
            cell.ljust(widths[column]) if column in text_columns else cell.rjust(widths[column])
            for column, cell in row.items()
        ]
        print("  ".join(padded).rstrip())
