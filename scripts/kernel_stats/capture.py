"""Runs `minke kernel compile` on one of Mesa's drivers, and pairs its pipelines with what the layer saved."""

import json
import os
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .errors import StatsError, output_of
from .mesa import Mesa
from .targets import Target

SOURCES = Path(__file__).parent
# Of a failed compilation's log, which for Asahi starts with the whole shader.
LOG_TAIL_LINES = 10
WEIGHTS_PER_ITERATION = "WEIGHTS_PER_ITERATION"


class CompileError(Exception):
    """minke or a driver gave up on a whole target. The text is their message, of any length."""


@dataclass(frozen=True)
class Pipeline:
    """An entry of `minke kernel compile --json`."""

    kernel: str
    variant: str
    rows: int
    formats: list[str]
    """One for each kind of weights. A gate and an up matrix that differ are joined, as in `Q4_K+Q6_K`."""
    defines: dict[str, int]
    error: str | None

    @property
    def weights_per_iteration(self) -> list[int]:
        """What a thread multiplies in one iteration of each kind's loop. Empty if the kernel does not say."""
        common = self.defines.get(WEIGHTS_PER_ITERATION, 0)
        names = [f"KIND{kind}_{WEIGHTS_PER_ITERATION}" for kind in range(len(self.formats))]
        weights = [self.defines.get(name, common) for name in names]
        return weights if all(weights) else []

    @property
    def title(self) -> str:
        rows = "1 row" if self.rows == 1 else f"{self.rows} rows"
        return f"{self.kernel}={self.variant} ({', '.join([*self.formats, rows])})"


@dataclass(frozen=True)
class Capture:
    compiled: list[tuple[Pipeline, Path]]
    """The pipelines that compiled, each with the folder that the layer wrote for it."""
    failed: list[Pipeline]
    failure_log: str
    """What the driver printed for the pipelines that it refused."""


@dataclass(frozen=True)
class Run:
    """A program's run under the layer."""

    process: subprocess.CompletedProcess[str]
    succeeded: list[Path]
    """The layer's folder for each pipeline that compiled, in order."""
    failure_log: str


def build_layer(mesa: Mesa, folder: Path) -> None:
    """Puts the layer and its manifest into `folder`. That takes under a second, so it is not cached."""
    folder.mkdir()
    shutil.copy(SOURCES / "layer.json", folder)
    # -iquote takes only Vulkan's headers from sid. The C library's are the machine's, as the compiler is.
    output_of(
        ["cc", "-shared", "-fPIC", "-iquote", mesa.headers, SOURCES / "layer.c", "-o", folder / "layer.so"],
        "cannot build the Vulkan layer",
        "install gcc and libc6-dev",
    )


def run_under_layer(command: list[str], target: Target, mesa: Mesa, layer: Path, folder: Path) -> Run:
    """Runs `command` with `target` as its only GPU. The layer writes into `folder`."""
    folder.mkdir()
    environment = {
        **os.environ,
        **target.environment,
        "VK_DRIVER_FILES": str(mesa.driver_manifest(target.driver)),
        "VK_LAYER_PATH": str(layer),
        "VK_INSTANCE_LAYERS": "VK_LAYER_MINKE_capture",
        # The machine's own overlays and driver settings must not change the counts.
        "VK_LOADER_LAYERS_DISABLE": "~implicit~",
        "DRIRC_CONFIGDIR": str(mesa.root / "usr/share/drirc.d"),
        "MESA_SHADER_CACHE_DISABLE": "true",
        "MINKE_CAPTURE_FOLDER": str(folder),
    }
    shim = mesa.drm_shim(target.kernel_driver)
    process = subprocess.run(
        # --preload splits paths at spaces, so it gets a bare name, which is looked up in the library path.
        [mesa.dynamic_linker, "--library-path", mesa.libraries, "--preload", shim.name, *command],
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
    )

    saved = sorted(folder.iterdir(), key=lambda path: int(path.name))
    succeeded = [path for path in saved if (path / "statistics").exists()]
    failure_log = "\n".join(log_tail(path) for path in saved if path not in succeeded).strip()
    return Run(process, succeeded, failure_log)


def capture(command: list[str], target: Target, mesa: Mesa, layer: Path, folder: Path) -> Capture:
    """Runs minke's `command` under the layer."""
    run = run_under_layer(command, target, mesa, layer, folder)
    pipelines = read_pipelines(run.process.stdout)
    failed = [pipeline for pipeline in pipelines or [] if pipeline.error is not None]
    if pipelines is None or (run.process.returncode != 0 and not failed):
        raise CompileError(explain_exit(run))

    # wgpu may create pipelines of its own before minke's.
    compiled = [pipeline for pipeline in pipelines if pipeline.error is None]
    first = len(run.succeeded) - len(compiled)
    if first < 0:
        raise StatsError(
            f"minke compiled {len(compiled)} pipelines for {target.name}, but the Vulkan layer saw "
            f"{len(run.succeeded)}; unset any VK_* variables and run again"
        )
    return Capture(list(zip(compiled, run.succeeded[first:], strict=True)), failed, run.failure_log)


def read_pipelines(stdout: str) -> list[Pipeline] | None:
    """The pipelines in minke's report, or None if it printed no report."""
    # Asahi also prints its own built-in shaders to stdout, outside any pipeline's creation.
    start = ("\n" + stdout).find("\n{")
    try:
        report, _ = json.JSONDecoder().raw_decode(stdout, max(start, 0))
        return [
            Pipeline(
                kernel=entry["kernel"],
                variant=entry["variant"],
                rows=entry["rows"],
                formats=["+".join(dict.fromkeys(kind)) for kind in entry["kinds"]],
                defines=entry["defines"],
                error=entry["error"],
            )
            for entry in report["pipelines"]
        ]
    except (ValueError, KeyError, TypeError):
        return None


def log_tail(folder: Path) -> str:
    lines = (folder / "log").read_text(errors="replace").splitlines()
    return "\n".join(lines[-LOG_TAIL_LINES:])


def explain_exit(run: Run) -> str:
    messages = f"{run.process.stderr.strip()}\n{run.failure_log}".strip().removeprefix("error: ")
    if run.process.returncode < 0:
        cause = signal.strsignal(-run.process.returncode)
        return f"minke or the driver crashed ({cause}); name a kernel to narrow it down\n{messages}".strip()
    return messages or "minke printed no list of pipelines; check that --minke names a current build"
