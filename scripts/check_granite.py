"""Compares every logit of Granite with `transformers`, and measures what rounding costs.

It needs 10 GB of memory and 6 GB of disk.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from common import GRANITE, ROOT, build, minke
from transformers import AutoModelForCausalLM

# Granite knows the usual public texts by heart, and rounding hardly moves what it is sure of.
TEXT = ROOT / "docs/architecture.md"
EVALUATED = 2048
# The tokens that are compared with `transformers`. The last of them are decoded, and the others prefilled.
COMPARED = 96
DECODED = 8
TOLERANCE = 1e-3


def check_logits(backends: list[str], scratch: Path) -> bool:
    ids = json.loads(minke("tokenize", "-m", GRANITE, TEXT.read_text(encoding="utf-8")[:4000]))[:COMPARED]
    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(GRANITE, dtype="float32")
        expected = model(torch.tensor([ids])).logits[0].numpy()
    del model

    tokens = scratch / "tokens.json"
    tokens.write_text(json.dumps(ids))
    out = scratch / "logits.npy"
    passed = True
    for backend in backends:
        options = ["--backend", backend, "--precision", "exact", "--prefill", COMPARED - DECODED]
        minke("logits", "-m", GRANITE, "--tokens", tokens, "--out", out, *options)
        found = np.load(out)
        error = np.abs(found - expected).max()
        is_close = bool(error < TOLERANCE and (found.argmax(-1) == expected.argmax(-1)).all())
        print("ok    " if is_close else "FAILED", f"{backend}: the largest error is {error:.1e}", flush=True)
        passed &= is_close
    return passed


def measure_rounding(scratch: Path) -> None:
    exact = scratch / "exact.npy"

    def row(weights: str, model: object, precision: str) -> None:
        comparison = ["--against", exact] if exact.exists() else ["--save", exact]
        options = ["--backend", "cpu", "--precision", precision, "-n", EVALUATED, "--json", *comparison]
        report = json.loads(minke("eval", TEXT, "-m", model, *options))
        print(weights, precision, json.dumps(report), flush=True)

    for precision in ("exact", "fast"):
        row("BF16", GRANITE, precision)
    converted = scratch / "model.gguf"
    for kind, precisions in (("bf16", ["exact"]), ("q8_0", ["fast", "int8"]), ("q4_0", ["fast", "int8"])):
        minke("convert", "-m", GRANITE, "--type", kind, "--out", converted)
        for precision in precisions:
            row(f"{kind.upper()} GGUF", converted, precision)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="*", choices=["cpu", "wgpu"], default=["cpu", "wgpu"])
    parser.add_argument(
        "--rounding", action="store_true", help="also measure the KL divergence of each format"
    )
    args = parser.parse_args()
    build()
    with tempfile.TemporaryDirectory() as folder:
        passed = check_logits(args.backends, Path(folder))
        if args.rounding:
            measure_rounding(Path(folder))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
