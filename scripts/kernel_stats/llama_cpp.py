"""Compiles llama.cpp's Vulkan mat-vec shaders with the same drivers as minke's, for comparison.

They are built and specialised as llama.cpp does it for F32 activations and workgroups of one subgroup. On
some GPUs llama.cpp prefers other shaders, which quantize the activations to 8 bits; those are not counted.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

import common

from .capture import (
    SOURCES,
    WEIGHTS_PER_ITERATION,
    Capture,
    CompileError,
    Pipeline,
    explain_exit,
    run_under_layer,
)
from .errors import StatsError, output_of
from .mesa import Mesa
from .targets import Target

KERNEL = "llama.cpp"
SHADER_FOLDER = "ggml/src/ggml-vulkan/vulkan-shaders"
DEFINES = {
    "FLOAT_TYPE": "float",
    "FLOAT_TYPEV2": "vec2",
    "B_TYPE": "float",
    "B_TYPEV2": "vec2",
    "B_TYPEV4": "vec4",
    "D_TYPE": "float",
    "USE_SUBGROUP_ADD_NO_SHMEM": "1",
}
SUBGROUP_SIZES = {"m1": 32, "navi31": 64, "sm86": 32}


@dataclass(frozen=True)
class Shader:
    """How llama.cpp multiplies one weight format."""

    stem: str
    weight_rows: int
    """The rows of the matrix that a workgroup takes."""
    columns: int
    """The columns that a thread takes in one iteration of the main loop."""


# The shader that several formats share unrolls its main loop into four times 8 columns.
SHADERS = {
    "Q8_0": Shader("mul_mat_vec", weight_rows=1, columns=32),
    "Q4_0": Shader("mul_mat_vec", weight_rows=2, columns=32),
    "MXFP4": Shader("mul_mat_vec", weight_rows=4, columns=32),
    "IQ2_XXS": Shader("mul_mat_vec_iq2_xxs", weight_rows=4, columns=16),
    "Q2_K": Shader("mul_mat_vec_q2_k", weight_rows=2, columns=16),
    "Q4_K": Shader("mul_mat_vec_q4_k", weight_rows=2, columns=16),
    "Q6_K": Shader("mul_mat_vec_q6_k", weight_rows=2, columns=16),
}


@dataclass(frozen=True)
class Build:
    """llama.cpp's shaders as SPIR-V, and the program that hands them to a driver."""

    program: Path
    modules: dict[str, Path]
    """By weight format."""

    def capture(self, target: Target, mesa: Mesa, layer: Path, folder: Path) -> Capture:
        """Compiles each shader for 1 row of activations and for 8."""
        command = [str(self.program)]
        pipelines = []
        for weight_format, module in self.modules.items():
            shader = SHADERS[weight_format]
            for rows in (1, 8):
                constants = {
                    "BLOCK_SIZE": SUBGROUP_SIZES[target.name],
                    "NUM_ROWS": shader.weight_rows,
                    "NUM_COLS": rows,
                }
                command += [str(module), ",".join(map(str, constants.values()))]
                defines = {**constants, WEIGHTS_PER_ITERATION: shader.weight_rows * shader.columns}
                pipelines.append(Pipeline(KERNEL, shader.stem, rows, [weight_format], defines, error=None))
        run = run_under_layer(command, target, mesa, layer, folder)
        if run.process.returncode != 0:
            raise CompileError(f"llama.cpp's shaders: {explain_exit(run)}")
        return Capture(list(zip(pipelines, run.succeeded, strict=True)), failed=[], failure_log="")


def build(source: Path, formats: list[str], mesa: Mesa, folder: Path) -> Build:
    """Builds into `folder` the shaders of llama.cpp's `source` tree for these weight formats."""
    shaders = source / SHADER_FOLDER
    if not shaders.is_dir():
        raise StatsError(f"{source} has no {SHADER_FOLDER}; give --llama-cpp the root of llama.cpp's source")
    if unknown := [name for name in formats if name not in SHADERS]:
        raise StatsError(f"--llama-cpp cannot count {unknown[0]}; keep --formats to {','.join(SHADERS)}")
    folder.mkdir()
    modules = {name: folder / f"{name}.spv" for name in formats}
    for name, module in modules.items():
        build_module(shaders / f"{SHADERS[name].stem}.comp", {**DEFINES, f"DATA_A_{name}": "1"}, module)
    program = folder / "compile_spirv"
    # Sid's loader needs sid's C library, which it gets only when the program runs.
    linking: list[str | Path] = [mesa.libraries / "libvulkan.so.1", "-Wl,--allow-shlib-undefined"]
    output_of(
        ["cc", "-iquote", mesa.headers, SOURCES / "compile_spirv.c", *linking, "-o", program],
        "cannot build the program that compiles SPIR-V",
        "install gcc and libc6-dev",
    )
    return Build(program, modules)


def build_module(source: Path, defines: dict[str, str], module: Path) -> None:
    """Leaves optimisation to the drivers, since some releases of glslc fail on these shaders with -O."""
    glslc = shutil.which("glslc") or common.ROOT / "target/compare/vulkan/bin/glslc"
    flags = [f"-D{name}={value}" for name, value in defines.items()]
    output_of(
        [glslc, "-fshader-stage=compute", "--target-env=vulkan1.2", *flags, source, "-o", module],
        f"cannot compile llama.cpp's {source.name}",
        "put shaderc's glslc on the PATH, or run scripts/compare once, which installs it",
    )
