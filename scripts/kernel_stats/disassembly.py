"""Parsers for the disassembly of Mesa's compilers: AGX's for Apple, ACO's for AMD and NAK's for NVIDIA."""

import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Instruction:
    line: int
    """Its line in the listing, from 0."""
    multiplies: bool
    """Whether it is a floating-point multiplication, with or without an addition, or a dot product."""
    jumps_to: str | None = None
    falls_through: bool = True
    is_hint: bool = False
    """Whether it only pads or guides scheduling, and so is left out of a loop's count."""


@dataclass
class Program:
    listing: list[str] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    """The index of the instruction that follows each label."""

    def add_label(self, label: str) -> None:
        self.labels[label] = len(self.instructions)


AGX_INSTRUCTION = re.compile(r" *(?P<address>[0-9a-f]+): [0-9a-f]+ +(?P<opcode>\S+) *(?P<operands>.*)")
AGX_MULTIPLY = re.compile(r"[fh](fma|mul)")


def parse_agx(log: str) -> Program:
    """Reads lines such as `10e: 00c034ffffff  jmp_any  -204` from among the compiler's other output."""
    program = Program()
    for line in log.splitlines():
        match = AGX_INSTRUCTION.fullmatch(line)
        if not match:
            continue
        address = int(match["address"], 16)
        if address == 0 and program.instructions:
            # The preamble follows the main program. It runs once for a dispatch, not in every thread.
            break
        opcode = match["opcode"]
        # Jumps are relative, and all depend on the execution mask, so each may fall through.
        jumps_to = str(address + int(match["operands"])) if opcode in ("jmp_any", "jmp_none") else None
        instruction = Instruction(
            line=len(program.listing),
            multiplies=bool(AGX_MULTIPLY.match(opcode)),
            jumps_to=jumps_to,
            falls_through=opcode != "stop",
        )
        program.add_label(str(address))
        program.instructions.append(instruction)
        program.listing.append(line)
    return program


ACO_LABEL = re.compile(r"(BB\d+):")
ACO_INSTRUCTION = re.compile(r"\t(?P<opcode>[a-z]\w+) *(?P<operand>\w*)")
ACO_MULTIPLY = re.compile(r"\bv_(dual_|pk_)?(fma|mul_f|dot)")
ACO_HINTS = {
    "s_clause",
    "s_code_end",
    "s_delay_alu",
    "s_nop",
    "s_set_inst_prefetch_distance",
    "s_wait_alu",
    "s_waitcnt_depctr",
}


def parse_aco(assembly: str) -> Program:
    """Reads labels such as `BB3:` and lines such as `s_cbranch_scc0 BB11`. A dual-issue pair counts once."""
    program = Program(listing=assembly.splitlines())
    for number, line in enumerate(program.listing):
        if label := ACO_LABEL.match(line):
            program.add_label(label[1])
        elif match := ACO_INSTRUCTION.match(line):
            opcode = match["opcode"]
            instruction = Instruction(
                line=number,
                multiplies=bool(ACO_MULTIPLY.search(line)),
                jumps_to=match["operand"] if opcode.startswith(("s_branch", "s_cbranch")) else None,
                falls_through=opcode not in ("s_branch", "s_endpgm"),
                is_hint=opcode in ACO_HINTS,
            )
            program.instructions.append(instruction)
    return program


NAK_LABEL = re.compile(r"block\S* \d+ (L\d+)")
NAK_INSTRUCTION = re.compile(r"(?P<guard>@\S+)? +(.* = )?(?P<opcode>[a-z]\w*)\S*(?P<operands>.*)")
NAK_MULTIPLY = re.compile(r"[fh](fma|mul)|idp")


def parse_nak(assembly: str) -> Program:
    """Reads headers such as `block 2 L4 [1] -> {` and lines such as `@!p0  bra pT L10  // delay=1`."""
    program = Program(listing=assembly.splitlines())
    for number, line in enumerate(program.listing):
        if label := NAK_LABEL.match(line):
            program.add_label(label[1])
        elif match := NAK_INSTRUCTION.match(line.partition("//")[0]):
            opcode = match["opcode"]
            operands = match["operands"].split()
            # A branch has a condition of its own besides the guard. The predicate `pT` is always true.
            leaves = opcode == "exit" or (opcode == "bra" and operands[0] == "pT")
            instruction = Instruction(
                line=number,
                multiplies=bool(NAK_MULTIPLY.match(opcode)),
                jumps_to=operands[-1] if opcode == "bra" else None,
                falls_through=bool(match["guard"]) or not leaves,
            )
            program.instructions.append(instruction)
    return program
