"""The command line of scripts/kernel-stats."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import common

from . import listings, llama_cpp, llama_cpp_matmul, mesa, report
from .analysis import Analysis, analyse
from .capture import Capture, CompileError, build_layer, capture
from .errors import StatsError
from .targets import TARGETS, Target

MATVEC_FORMATS = "Q8_0,IQ2_XXS,Q2_K,Q4_K,MXFP4"

Engine = Callable[[Target, mesa.Mesa, Path, Path], Capture]
"""Compiles an engine's pipelines for a target, given the layer's folder and a folder for its output."""

DESCRIPTION = """\
Compiles the pipelines of V4-Flash's decode and prefill graphs with Mesa's compilers for Apple, AMD and
NVIDIA GPUs, and prints their instructions, registers and spills. It needs no GPU, and runs no kernel. For
mat-vecs it also gives the inner loop's instructions per weight, and for mat-muls its products per
instruction. It exits with 1 if any pipeline fails."""

EPILOG = """\
It needs Debian and a C compiler. The first run downloads Mesa from Debian sid, through apt's own mirror, and
unpacks it into ${XDG_CACHE_HOME:-~/.cache}/minke/kernel-stats (420 MB). Remove that to get a newer Mesa."""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/kernel-stats", description=DESCRIPTION, epilog=EPILOG)
    parser.add_argument("name", nargs="?", metavar="NAME", help="compile only this kernel, such as matvec")
    parser.add_argument("--json", action="store_true", help="print a JSON array in place of the table")
    parser.add_argument(
        "--target",
        action="append",
        choices=TARGETS,
        help="compile only for this GPU: Apple's, AMD's or NVIDIA's; may be repeated",
    )
    parser.add_argument(
        "--shaders",
        metavar="FOLDER",
        help="take the kernels from this folder, as `minke kernel export` writes it",
    )
    parser.add_argument(
        "--kernel",
        action="append",
        default=[],
        metavar="KERNEL=VARIANT",
        help="compile this variant in place of the GPU's default; may be repeated",
    )
    parser.add_argument(
        "--formats",
        default=MATVEC_FORMATS,
        metavar="LIST",
        help="weight formats in which to add mat-vecs and mat-muls to the graphs' (default: %(default)s)",
    )
    parser.add_argument(
        "--llama-cpp",
        type=Path,
        metavar="FOLDER",
        help="also count llama.cpp's Vulkan shaders in those formats, from this source tree; needs glslc",
    )
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="write each pipeline's machine code into FOLDER/TARGET/"
    )
    parser.add_argument(
        "--minke",
        type=Path,
        metavar="PATH",
        help="use this minke, in place of running `cargo build --release`",
    )
    return parser.parse_args()


def minke_binary(given: Path | None) -> Path:
    if given is None:
        try:
            common.build()
        except FileNotFoundError as error:
            raise StatsError("cargo is missing; install Rust, or pass --minke PATH") from error
        except subprocess.CalledProcessError as error:
            raise StatsError("cannot build minke; mend the errors above, or pass --minke PATH") from error
    binary = given or common.MINKE
    if not (binary.is_file() and os.access(binary, os.X_OK)):
        raise StatsError(f"there is no program at {binary}; give --minke the path of minke's binary")
    return binary.absolute()


def compile_command(options: argparse.Namespace) -> list[str]:
    command = [str(minke_binary(options.minke)), "kernel", "compile", "--json", "--formats", options.formats]
    if options.name:
        command.append(options.name)
    if options.shaders:
        command += ["--shaders", options.shaders]
    for choice in options.kernel:
        command += ["--kernel", choice]
    return command


def failures_of(result: Capture) -> list[str]:
    """A message for each distinct error, since one mistake in a shader fails all of its pipelines."""
    titles = defaultdict(list)
    for pipeline in result.failed:
        titles[pipeline.error].append(pipeline.title)
    messages = []
    for error, (first, *others) in titles.items():
        subject = f"{first} and {len(others)} more" if others else first
        messages.append(f"cannot compile {subject}: {error}\n{result.failure_log}".strip())
    return messages


def llama_cpp_engines(options: argparse.Namespace, drivers: mesa.Mesa, folder: Path) -> list[Engine]:
    """llama.cpp's counterpart of the mat-mul that NAME is, or else its mat-vecs; without NAME, all."""
    formats = options.formats.upper().split(",")
    matvecs = llama_cpp.build(options.llama_cpp, formats, drivers, folder)
    matmuls: dict[str, Engine] = {
        name: llama_cpp_matmul.Build(options.llama_cpp, matvecs.program, formats, for_experts).capture
        for name, for_experts in [("matmul", False), ("experts_matmul", True)]
    }
    if options.name is None:
        return [matvecs.capture, *matmuls.values()]
    return [matmuls.get(options.name, matvecs.capture)]


def compile_all(
    command: list[str], options: argparse.Namespace, drivers: mesa.Mesa
) -> tuple[list[Analysis], dict[str, list[str]]]:
    """The pipelines that compiled, and each error message with the names of the targets that gave it."""
    targets = [target for name, target in TARGETS.items() if name in (options.target or TARGETS)]
    analyses = []
    failures = defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="kernel-stats-") as scratch:
        layer = Path(scratch, "layer")
        build_layer(drivers, layer)
        engines: list[Engine] = [partial(capture, command)]
        if options.llama_cpp:
            engines += llama_cpp_engines(options, drivers, Path(scratch, "spv"))
        for target in targets:
            print(f"Compiling for {target.name}", file=sys.stderr)
            for number, engine in enumerate(engines):
                try:
                    result = engine(target, drivers, layer, Path(scratch, f"{target.name}-{number}"))
                except CompileError as error:
                    failures[str(error)].append(target.name)
                    continue
                analyses += [analyse(pipeline, target, folder) for pipeline, folder in result.compiled]
                for message in failures_of(result):
                    failures[message].append(target.name)
    return analyses, failures


def run(options: argparse.Namespace) -> int:
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    command = compile_command(options)
    drivers = mesa.installed()
    analyses, failures = compile_all(command, options, drivers)

    records = []
    kept = listings.keep(analyses, options.keep, drivers.version) if options.keep else []
    for index, analysis in enumerate(analyses):
        records += report.records_of(analysis, drivers.version, str(kept[index]) if kept else None)
    if options.json:
        report.print_json(records)
    elif records:
        report.print_tables(records, drivers.version)
    sys.stdout.flush()

    for message, names in failures.items():
        print(f"error: {', '.join(names)}: {message}", file=sys.stderr)
    if not records and not failures:
        raise StatsError(f"V4-Flash's graphs have no pipeline of {options.name}; leave it out to see all")
    return 1 if failures else 0


def main() -> int:
    # End quietly when a reader such as `head` closes the pipe.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        return run(parse_options())
    except StatsError as error:
        print(f"error: {error}", file=sys.stderr)
    except OSError as error:
        print(f"error: {error}; check the path, its permissions and the free disk space", file=sys.stderr)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 1


if __name__ == "__main__":
    sys.exit(main())
