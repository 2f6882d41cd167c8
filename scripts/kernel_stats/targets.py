"""The GPUs to compile for: how to select each in Mesa, and how to read what its driver reports."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from .disassembly import Program, parse_aco, parse_agx, parse_nak


@dataclass(frozen=True)
class Usage:
    """What a whole pipeline needs, by its driver's statistics."""

    instructions: int
    registers: int
    """32-bit registers for each thread."""
    spills: int
    """Spills to memory: registers on AMD, and store instructions on Apple and NVIDIA."""
    scratch_bytes: int
    """Private memory, for spills and for arrays that are indexed at run time."""
    occupancy: int
    subgroup_size: int


def asahi_usage(statistics: dict[str, int]) -> Usage:
    return Usage(
        instructions=statistics["Instructions"],
        # Asahi counts 16-bit halves.
        registers=math.ceil(statistics["GPRs"] / 2),
        spills=statistics["Spills"],
        scratch_bytes=statistics["Scratch"],
        occupancy=statistics["Threads"],
        subgroup_size=statistics["Subgroup size"],
    )


def radv_usage(statistics: dict[str, int]) -> Usage:
    return Usage(
        instructions=statistics["Instructions"],
        registers=statistics["VGPRs"],
        spills=statistics["Spilled VGPRs"],
        scratch_bytes=statistics["Scratch size"],
        occupancy=statistics["Subgroups per SIMD"],
        subgroup_size=statistics["Subgroup size"],
    )


def nvk_usage(statistics: dict[str, int]) -> Usage:
    return Usage(
        instructions=statistics["Instruction count"],
        registers=statistics["Number of GPRs"],
        spills=statistics["Spills to memory"],
        scratch_bytes=statistics["SLM size"],
        occupancy=statistics["Max warps/SM"],
        subgroup_size=statistics["Subgroup size"],
    )


@dataclass(frozen=True)
class Target:
    name: str
    description: str
    driver: str
    """The Vulkan driver, as its manifest is named."""
    kernel_driver: str
    """The Linux driver that the DRM shim stands in for."""
    environment: dict[str, str]
    assembly_file: str
    """Which of the layer's files holds the machine code."""
    nir_file: str
    parse: Callable[[str], Program]
    usage: Callable[[dict[str, int]], Usage]
    occupancy_unit: str


M1 = Target(
    name="m1",
    description="Apple M1, by Asahi",
    driver="asahi",
    kernel_driver="asahi",
    # Asahi returns no machine code through Vulkan, and only prints it.
    environment={"AGX_MESA_DEBUG": "shaders"},
    assembly_file="log",
    nir_file="log",
    parse=parse_agx,
    usage=asahi_usage,
    occupancy_unit="threads",
)
NAVI31 = Target(
    name="navi31",
    description="AMD Radeon RX 7900, by RADV",
    driver="radeon",
    kernel_driver="amdgpu",
    environment={"AMDGPU_GPU_ID": "navi31"},
    assembly_file="Assembly.txt",
    nir_file="NIR Shader(s).txt",
    parse=parse_aco,
    usage=radv_usage,
    occupancy_unit="waves/SIMD",
)
SM86 = Target(
    name="sm86",
    description="NVIDIA GeForce RTX 3090, by NVK",
    driver="nouveau",
    kernel_driver="nouveau",
    # GA102, in hexadecimal.
    environment={"NOUVEAU_CHIPSET": "172"},
    assembly_file="NAK assembly.txt",
    nir_file="NIR shader.txt",
    parse=parse_nak,
    usage=nvk_usage,
    occupancy_unit="warps/SM",
)
TARGETS = {target.name: target for target in [M1, NAVI31, SM86]}
