"""Compiles llama.cpp's Vulkan mat-mul, `mul_mm`, with the same drivers as minke's, for comparison.

It is built and specialised as llama.cpp does it on each GPU for a long prompt: with the largest tile that it
allows there, F16 sums and no bounds checks on the columns. With cooperative matrices its dense mat-mul reads
F16 activations, whose conversion is a dispatch of its own and is not counted. Nor are the shaders that
quantize activations to 8 bits, which llama.cpp prefers for some formats on some GPUs.
"""

from dataclasses import asdict, dataclass
from pathlib import Path

from .capture import Capture, CompileError, Pipeline, explain_exit, run_under_layer
from .llama_cpp import KERNEL, SHADER_FOLDER, SUBGROUP_SIZES, build_module
from .matmul_loops import PRODUCTS_PER_ITERATION
from .mesa import Mesa
from .targets import Target

DEFINES = {
    "FLOAT16": "1",
    "FLOAT_TYPE": "float16_t",
    "FLOAT_TYPEV2": "f16vec2",
    "FLOAT_TYPEV4": "f16vec4",
    "FLOAT_TYPEV8": "f16mat2x4",
    "ACC_F16": "1",
    "ACC_TYPE": "float16_t",
    "ACC_TYPEV2": "f16vec2",
    "ACC_TYPE_VEC4": "f16vec4",
    "ACC_TYPE_MAX": "float16_t(65504.0)",
    "LOAD_VEC_B": "8",
    "D_TYPE": "float",
}
F32_ACTIVATIONS = {"B_TYPE": "mat2x4", "B_TYPE_SCALAR": "float", "B_TYPEV4": "vec4"}
F16_ACTIVATIONS = {"B_TYPE": "f16mat2x4", "B_TYPE_SCALAR": "float16_t", "B_TYPEV4": "f16vec4"}
EXPERTS = {"MUL_MAT_ID": "1", "MUL_MAT_ID_USE_SUBGROUPS": "1"}

# These formats share a module, and a specialisation constant has their ggml type.
GGML_TYPES = {"Q4_0": 2, "Q8_0": 8, "Q2_K": 10, "Q4_K": 12, "Q6_K": 14}
# These have a module each, in which a thread dequantizes so many weights at a time.
WEIGHTS_PER_LOAD = {"IQ2_XXS": 8, "MXFP4": 4}


@dataclass(frozen=True)
class Tile:
    """The shader's first specialisation constants, in their order and under its names."""

    BLOCK_SIZE: int
    """Threads."""
    BM: int
    """The workgroup's weight rows; BN are its rows of activations, and BK the columns of an iteration."""
    BN: int
    BK: int
    WM: int
    """A subgroup's part of BM; WN is its part of BN."""
    WN: int
    WMITER: int
    TM: int
    """With TN and TK, a cooperative matrix's shape or, if TK is 1, a thread's block of sums."""
    TN: int
    TK: int

    @property
    def has_matrices(self) -> bool:
        return self.TK > 1


# For each target, the tile of dense matrices and that of experts.
TILES = {
    "m1": (Tile(128, 64, 64, 32, 32, 32, 2, 4, 2, 1),) * 2,
    "navi31": (Tile(256, 128, 128, 32, 64, 64, 2, 16, 16, 16), Tile(128, 64, 64, 32, 64, 32, 2, 16, 16, 16)),
    "sm86": (Tile(128, 128, 128, 32, 64, 64, 2, 16, 16, 16),) * 2,
}


@dataclass(frozen=True)
class Build:
    """The dense mat-mul, or that of experts, in some weight formats."""

    source: Path
    """The root of llama.cpp's source."""
    program: Path
    """It hands SPIR-V to a driver. The modules are built beside it, once for all targets that share them."""
    formats: list[str]
    for_experts: bool

    def capture(self, target: Target, mesa: Mesa, layer: Path, folder: Path) -> Capture:
        tile = TILES[target.name][self.for_experts]
        variant = "mul_mm_id" if self.for_experts else "mul_mm"
        products = tile.BM * tile.BN * tile.BK // tile.BLOCK_SIZE
        defines = {**asdict(tile), PRODUCTS_PER_ITERATION: products}
        command = [str(self.program)]
        pipelines = []
        for weight_format in self.formats:
            is_aligned = 1
            constants = [*asdict(tile).values(), SUBGROUP_SIZES[target.name], is_aligned]
            if weight_format in GGML_TYPES:
                constants.append(GGML_TYPES[weight_format])
            command += [str(self.module(weight_format, tile)), ",".join(map(str, constants))]
            pipelines.append(Pipeline(KERNEL, variant, tile.BN, [weight_format], defines, error=None))
        run = run_under_layer(command, target, mesa, layer, folder)
        if run.process.returncode != 0:
            raise CompileError(f"llama.cpp's {variant}: {explain_exit(run)}")
        return Capture(list(zip(pipelines, run.succeeded, strict=True)), failed=[], failure_log="")

    def module(self, weight_format: str, tile: Tile) -> Path:
        defines = dict(DEFINES)
        if weight_format in GGML_TYPES:
            defines["MULMAT_QUANT"] = "1"
        else:
            defines[f"DATA_A_{weight_format}"] = "1"
            defines["LOAD_VEC_A"] = str(WEIGHTS_PER_LOAD[weight_format])
        if tile.has_matrices:
            defines["COOPMAT"] = "1"
        if self.for_experts:
            defines |= EXPERTS
        defines |= F16_ACTIVATIONS if tile.has_matrices and not self.for_experts else F32_ACTIVATIONS
        module = self.program.with_name(f"mul_mm-{hash(tuple(defines.items())):x}.spv")
        if not module.exists():
            build_module(self.source / SHADER_FOLDER / "mul_mm.comp", defines, module)
        return module
