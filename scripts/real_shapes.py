"""Checks four layers of a model's real shapes on the adapter, against the CPU backend and llama.cpp.

It needs Linux, 10 GB of disk and 12 GB of free memory, or for V4.1 twice that. Memory is checked on a
software adapter, whose buffers are the process's own.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import llamacpp
import numpy as np
from common import build, minke, peak

TOKENS = 32
PREFILL = 24


def generate(model: Path, backend: str, *more: str) -> tuple[bytes, int]:
    """A greedy answer, and the peak resident bytes."""
    options = [
        "--backend",
        backend,
        "--precision",
        "fast",
        "--temp",
        "0",
        "-n",
        "8",
        "-c",
        "131072",
        "--reasoning",
        "off",
        "--ignore-eos",
        # Else one backend would start from the other's prompt.
        "--cache-reuse=off",
        "--cache-disk=0",
        *more,
    ]
    return peak("run", "-m", model, "a whale of a tale", *options)


def logits(model: Path, scratch: Path, *options: str) -> Any:
    out = scratch / "logits.npy"
    minke(
        "logits",
        "-m",
        model,
        "--tokens",
        scratch / "tokens.json",
        "--out",
        out,
        "--prefill",
        PREFILL,
        *options,
    )
    return np.load(out)


def check(model: Path, scratch: Path) -> list[tuple[str, bool]]:
    results = []
    expected, _ = generate(model, "cpu")
    for way, more in (("imported", []), ("copied", ["--copy-weights"])):
        text, most = generate(model, "wgpu", *more)
        # On disk, V4.1's sparse tables take next to nothing.
        ratio = most / (512 * model.stat().st_blocks)
        results += [
            (f"{way} weights generate the CPU backend's text", text == expected and len(text) > 8),
            # Much less than the file would mean that the measure misses the weights.
            (f"{way}, peak resident memory is {ratio:.3f} times the file (limit 1.15)", 0.9 < ratio <= 1.15),
        ]

    # One whole chunk, so that all the scratch memory of the plan is taken.
    options = ["--backend", "wgpu", "-p", 32, "--chunk", 32, "-n", 1, "-r", 1, "-c", 131_072, "--json"]
    report = json.loads(minke("bench", "-m", model, *options))
    used = (report["allocated_bytes"] + report["imported_bytes"]) / report["planned_bytes"]
    results.append(
        (f"allocated and imported bytes are {used:.3f} of the plan (limit 5% off)", abs(used - 1) <= 0.05)
    )
    # The file has just been read, so it is in the page cache.
    warm = json.loads(minke("bench", "-m", model, "--backend", "wgpu", "-p", 1, "-n", 0, "-r", 1, "--json"))
    print(f"a warm start takes {warm['load_seconds']:.2f} s, with {warm['imported_bytes']} bytes imported")

    tokens = np.random.default_rng(0).integers(129_280, size=TOKENS).tolist()
    (scratch / "tokens.json").write_text(json.dumps(tokens))
    cpu = logits(model, scratch, "--precision", "exact", "--backend", "cpu")
    for kernels in ("auto", "hardware"):
        gpu = logits(model, scratch, "--precision", "exact", "--backend", "wgpu", "--kernels", kernels)
        error = np.abs(gpu - cpu).max()
        results.append(
            (f"{kernels} kernels are within {error:.1e} of the CPU backend (limit 1e-3)", error < 1e-3)
        )

    theirs = llamacpp.logits(model, tokens)
    overall = np.corrcoef(gpu.ravel(), theirs.ravel())[0, 1]
    worst = min(np.corrcoef(a, b)[0, 1] for a, b in zip(gpu, theirs, strict=True))
    summary = (
        f"correlation with llama.cpp is {overall:.4f} (limit 0.99), and {worst:.4f} at the worst position"
    )
    return [*results, (summary, overall > 0.99)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the GGUF to use; it is written if it does not exist")
    parser.add_argument("--preset", choices=["flash", "v41-flash"], default="flash", help="what to write")
    args = parser.parse_args()
    build()
    if not args.model.exists():
        minke("synth", "--preset", args.preset, "--out", args.model)
    with tempfile.TemporaryDirectory() as scratch:
        results = check(args.model, Path(scratch))
    for summary, passed in results:
        print("ok    " if passed else "FAILED", summary)
    sys.exit(not all(passed for _, passed in results))


if __name__ == "__main__":
    main()
