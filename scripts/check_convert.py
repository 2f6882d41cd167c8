"""Has llama.cpp load what `minke convert` writes, and compares its logits and tokens with minke's."""

import json
import sys
import tempfile
from pathlib import Path

import llamacpp
import numpy as np
from common import GRANITE, ROOT, SMOLLM2, build, minke

TEXT = "The minke dives for 20 minutes.\n\n\tdef breathe(): return '鲸 🐋'  "
TYPES = ["bf16", "q8_0", "q4_0"]
DECODERS = ["mistral", "mixtral", "qwen2", "qwen3", "qwen3-moe", "granite", "granite-moe"]
# Some fixtures have a sliding window, and their converted context ends with it.
WINDOW = 13


def check(source: object, kind: str, scratch: Path, max_tokens: int | None = None) -> bool:
    model = scratch / "model.gguf"
    tokens = scratch / "tokens.json"
    out = scratch / "logits.npy"
    minke("convert", "-m", source, "--type", kind, "--out", model)
    ids = json.loads(minke("tokenize", "-m", source, TEXT))
    tokens.write_text(json.dumps(ids[:max_tokens]))
    minke("logits", "-m", model, "--tokens", tokens, "--out", out, "--backend", "cpu")
    correlation = np.corrcoef(np.load(out).ravel(), llamacpp.logits(model, ids[:max_tokens]).ravel())[0, 1]
    same = llamacpp.load(model, 0).tokenize(TEXT.encode()) == ids
    passed = bool(same and correlation > 0.99)
    print(
        "ok    " if passed else "FAILED",
        f"{source} as {kind}: correlation {correlation:.4f}, same ids: {same}",
    )
    return passed


if __name__ == "__main__":
    build()
    with tempfile.TemporaryDirectory() as folder:
        v4 = Path(folder) / "v4"
        v2 = ROOT / "tests/fixtures/v2"
        minke("synth", "--recipe", "official", "--out", v4)
        results = [
            check(source, kind, Path(folder)) for source in (v4, v2, SMOLLM2, GRANITE) for kind in TYPES
        ]
        for name in DECODERS:
            results.append(check(ROOT / "tests/fixtures/decoders" / name, "bf16", Path(folder), WINDOW))
    sys.exit(not all(results))
