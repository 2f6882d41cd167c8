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


def capture(command: list[str], target: Target, mesa: Mesa, layer: Path, folder: Path) -> Capture:
    """Runs minke's `command` with `target` as its only GPU. The layer writes into `folder`."""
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
    run = subprocess.run(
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
    pipelines = read_pipelines(run.stdout)
    failed = [pipeline for pipeline in pipelines or [] if pipeline.error is not None]
    if pipelines is None or (run.returncode != 0 and not failed):
        raise CompileError(explain_exit(run, failure_log))

    # wgpu may create pipelines of its own before minke's.
    compiled = [pipeline for pipeline in pipelines if pipeline.error is None]
    first = len(succeeded) - len(compiled)
    if first < 0:
        raise StatsError(
            f"minke compiled {len(compiled)} pipelines for {target.name}, but the Vulkan layer saw "
            f"{len(succeeded)}; unset any VK_* variables and run again"
        )
    return Capture(list(zip(compiled, succeeded[first:], strict=True)), failed, failure_log)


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


def explain_exit(run: subprocess.CompletedProcess[str], failure_log: str) -> str:
    messages = f"{run.stderr.strip()}\n{failure_log}".strip().removeprefix("error: ")
    if run.returncode < 0:
        cause = signal.strsignal(-run.returncode)
        return f"minke or the driver crashed ({cause}); name a kernel to narrow it down\n{messages}".strip()
    return messages or "minke printed no list of pipelines; check that --minke names a current build"
