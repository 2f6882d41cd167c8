"""Prints minke's speeds beside llama.cpp's on the same GGUF files, as a Markdown table.

Without a file, it uses SmolLM2 in Q8_0.
"""

import argparse
import json
import tempfile
from pathlib import Path

import gguf
import llamacpp
from common import SMOLLM2, build, minke
from huggingface_hub import snapshot_download
from llama_gguf import convert


def rows(model: Path, backends: list[str], prompt: int, decode: int, runs: int) -> list[str]:
    theirs = llamacpp.speeds(model, prompt, decode, runs)
    speeds = {"llama.cpp, CPU": theirs}
    for backend in backends:
        options = ["-p", prompt, "-n", decode, "-r", runs, "--backend", backend, "--json"]
        report = json.loads(minke("bench", "-m", model, *options))
        speeds[f"minke, {report['device']}"] = (report["prefill_tok_s"], report["decode_tok_s"])
    return [
        f"| {model.stem} | {engine} | "
        + " | ".join(f"{own:.3g} ({own / other:.2f})" for own, other in zip(pair, theirs, strict=True))
        + " |"
        for engine, pair in speeds.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("-p", type=int, default=128, help="tokens to prefill")
    parser.add_argument("-n", type=int, default=32, help="tokens to decode")
    parser.add_argument("-r", type=int, default=3, help="timed runs")
    parser.add_argument("--backends", nargs="+", default=["cpu", "wgpu"])
    args = parser.parse_args()
    build()
    with tempfile.TemporaryDirectory() as scratch:
        model = args.model or Path(scratch) / "SmolLM2-Q8_0.gguf"
        if not args.model:
            folder = snapshot_download(SMOLLM2, allow_patterns=["*.json", "model.safetensors"])
            convert(Path(folder), model, gguf.GGMLQuantizationType.Q8_0)
        table = rows(model, args.backends, args.p, args.n, args.r)
    print("| Model | Engine | Prefill, tokens/s | Decode, tokens/s |", "|---|---|---|---|", *table, sep="\n")


if __name__ == "__main__":
    main()
