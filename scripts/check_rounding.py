"""Checks that minke's default precision on the CPU loses no more than llama.cpp does on the same file.

For trained weights in several formats, it prints the mean KL divergence of each from `--precision exact`.
"""

import argparse
import ctypes
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import llama_cpp
import llamacpp
import numpy as np
from common import GRANITE, ROOT, SMOLLM2, build, minke

TEXT = ROOT / "docs/architecture.md"
FORMATS = ["Q8_0", "Q4_0", "Q4_K_M"]


def quantize(source: Path, format_name: str, out: Path) -> None:
    """With llama.cpp's quantizer, which wrote most files that users have."""
    parameters = llama_cpp.llama_model_quantize_default_params()
    parameters.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{format_name}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(out), ctypes.byref(parameters)):
        sys.exit(f"llama.cpp cannot write {format_name}")


def log_softmax(logits: Any) -> Any:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def divergences(file: Path, count: int, scratch: Path) -> list[float]:
    """Those of minke's `fast`, its default and llama.cpp, over the text's first `count` tokens."""
    ids = json.loads(minke("tokenize", "-m", file, TEXT.read_text(encoding="utf-8")[: 8 * count]))[:count]
    tokens = scratch / "tokens.json"
    tokens.write_text(json.dumps(ids))

    def logits(*options: str) -> Any:
        out = scratch / "logits.npy"
        minke("logits", "-m", file, "--tokens", tokens, "--out", out, "--backend", "cpu", *options)
        return np.load(out)

    exact = log_softmax(logits("--precision", "exact"))
    rounded = [logits("--precision", "fast"), logits(), llamacpp.logits(file, ids)]
    return [float((np.exp(exact) * (exact - log_softmax(each))).sum(-1).mean()) for each in rounded]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=1024, help="the tokens to compare")
    args = parser.parse_args()
    build()
    passed = True
    print("| Weights | minke, `fast` | minke, `int8` | llama.cpp |", "|---|---|---|---|", sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        original = Path(folder, "original.gguf")
        file = Path(folder, "quantized.gguf")
        for title, model in [("SmolLM2", SMOLLM2), ("Granite", GRANITE)]:
            minke("convert", "-m", model, "--type", "bf16", "--out", original)
            for format_name in FORMATS:
                quantize(original, format_name, file)
                fast, default, theirs = divergences(file, args.tokens, Path(folder))
                print(f"| {title}, {format_name} | {fast:.1e} | {default:.1e} | {theirs:.1e} |", flush=True)
                passed &= default <= theirs
    sys.exit(not passed)


if __name__ == "__main__":
    main()
