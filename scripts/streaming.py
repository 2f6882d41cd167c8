"""Measures streamed experts: speeds on Granite, and memory on four layers of V4-Flash's real shapes.

It needs Linux, 10 GB of disk and 12 GB of free memory.
"""

import argparse
import json
import os
import random
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from common import GRANITE, ROOT, build, minke, peak

BUDGET = 4 << 30
# One matrix of an expert of Granite, and as many readers as minke has.
READ_BYTES = 1 << 20
READERS = 8
EXPERT_BYTES = 3 * READ_BYTES
LAYERS = 24
EXPERTS = 32


@contextmanager
def evicted(model: Path) -> Iterator[None]:
    """Keeps a file out of the page cache, as on a machine that has no memory to spare for it."""
    done = threading.Event()
    file = os.open(model, os.O_RDONLY)
    os.fsync(file)
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)

    def evict() -> None:
        while not done.wait(0.1):
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)

    thread = threading.Thread(target=evict)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        os.close(file)


def disk_speed(model: Path) -> float:
    """Bytes a second, in reads like minke's."""
    places = random.Random(0).sample(range(model.stat().st_size // READ_BYTES), 1000)
    with evicted(model), model.open("rb") as file:

        def read(share: int) -> int:
            buffer = bytearray(READ_BYTES)
            return sum(os.preadv(file.fileno(), [buffer], at * READ_BYTES) for at in places[share::READERS])

        start = time.perf_counter()
        with ThreadPoolExecutor(READERS) as readers:
            return sum(readers.map(read, range(READERS))) / (time.perf_counter() - start)


def bench(model: Path, *options: object) -> Any:
    return json.loads(minke("bench", "-m", model, "--json", *options))


def checks(model: Path, backend: str) -> list[tuple[str, bool]]:
    question = "a whale of a tale " * (16 if backend == "cpu" else 2)
    run = [
        "run",
        "-m",
        model,
        question,
        "--backend",
        backend,
        "--seed",
        1,
        "-n",
        24,
        "--ignore-eos",
        "--nothink",
    ]
    expected, _ = peak(*run, "--cache-disk=0", "--experts", "device")
    text, most = peak(*run, "--cache-disk=0", "--memory", BUDGET)

    # Each run repeats the tokens of the one that warms up, so it finds all its experts.
    options = ["--backend", backend, "-p", 1, "-n", 16 if backend == "cpu" else 3, "--experts"]
    pairs = [[bench(model, *options, place) for place in ("device", "disk")] for _ in range(3)]
    ratio = statistics.median(disk["decode_tok_s"] / device["decode_tok_s"] for device, disk in pairs)
    hits = all(disk["decode_streaming"]["hit_rate"] == 1 for _, disk in pairs)
    return [
        (f"{backend}: the streamed answer is the resident one", text == expected and len(text) > 24),
        (f"{backend}: peak resident memory is {most / BUDGET:.3f} of --memory 4GiB", most <= BUDGET),
        (
            f"{backend}: with every expert cached, {ratio:.2f} of resident speed (aim 0.85)",
            hits and ratio >= 0.85,
        ),
    ]


def sweep(backend: str, tokens: int) -> None:
    model = Path(minke("pull", GRANITE).strip())
    weights = model / "model.safetensors"
    story = ROOT / "benches/story.txt"
    options = ["--backend", backend, "-f", story, "-n", tokens, "-r", 1, "--temp", 1]
    options += ["--draft", "off"]
    resident = bench(model, *options, "--experts", "device")
    speed = disk_speed(weights)
    print(f"The disk reads {speed / 1e9:.2f} GB/s.\n")
    print(
        "| Experts in memory | Hit rate | Misses prefetched | MB read a token"
        " | Decode | The disk's limit | Prefill |"
    )
    print("|---|---|---|---|---|---|---|")
    for slots in (8, 12, 16, 24):
        with evicted(weights):
            report = bench(model, *options, "--expert-cache", slots * LAYERS * EXPERT_BYTES)
        streaming = report["decode_streaming"]
        print(
            f"| {slots} of {EXPERTS} | {streaming['hit_rate']:.0%} | {streaming['foreseen']:.0%}"
            f" | {streaming['bytes_per_token'] / 1e6:.1f} | {report['decode_tok_s']:.2f}"
            f" | {speed / max(streaming['bytes_per_token'], 1):.1f} | {report['prefill_tok_s']:.1f} |",
            flush=True,
        )
    print(f"| Resident | | | | {resident['decode_tok_s']:.2f} | | {resident['prefill_tok_s']:.1f} |\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", type=Path, help="the GGUF of V4-Flash's shapes; it is written if it does not exist"
    )
    parser.add_argument("--backend", choices=["cpu", "wgpu"], default="cpu", help="what computes")
    parser.add_argument(
        "--tokens", type=int, default=128, help="to decode for each cache size; 0 for no table"
    )
    args = parser.parse_args()
    build()
    if not args.model.exists():
        minke("synth", "--preset", "flash", "--skewed", "--out", args.model)
    if args.tokens > 0:
        sweep(args.backend, args.tokens)
    results = checks(args.model, args.backend)
    for summary, passed in results:
        print("ok    " if passed else "FAILED", summary)
    sys.exit(not all(passed for _, passed in results))


if __name__ == "__main__":
    main()
