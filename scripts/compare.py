"""Times minke and llama.cpp in turn, on the same files, device and threads. Prints a table and draws a chart.

It writes its models into target/compare first: 50 GB for all of them, on a disk that has sparse files.
"""

import argparse
import json
import os
import statistics
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import llamacpp
from common import GRANITE, ROOT, SMOLLM2, minke
from matplotlib import pyplot

HOME = ROOT / "target/compare"
# llama.cpp leaves a tensor on the CPU if it is larger than a binding, which on lavapipe is 128 MiB.
NARROWED = "--experts 16 --vocab 16384"
MODELS = {
    "smollm2": ("SmolLM2, Q8_0", f"convert -m {SMOLLM2} --type q8_0"),
    "granite-q8_0": ("Granite, Q8_0", f"convert -m {GRANITE} --type q8_0"),
    "granite-q4_0": ("Granite, Q4_0", f"convert -m {GRANITE} --type q4_0"),
    "v4-q2": ("V4, 2-bit", "synth --preset flash --recipe q2"),
    "v4-mxfp4": ("V4, MXFP4", "synth --preset flash --recipe mxfp4"),
    "v41-q2": ("V4.1, 2-bit", "synth --preset v41-flash --recipe q2"),
}

# Prefill and decode, in tokens a second.
Speeds = tuple[float, float]


@dataclass
class Match:
    title: str
    file: Path
    on_gpu: bool
    prompt: int
    decode: int


@dataclass
class Result:
    title: str
    engine: str
    speeds: Speeds
    ratios: list[float]


def prepare(model: str, on_gpu: bool, on_software: bool) -> Match:
    title, command = MODELS.get(model, (Path(model).stem, ""))
    narrowed = on_software and command.startswith("synth")
    file = HOME / f"{model}{'-narrowed' * narrowed}.gguf" if command else Path(model)
    if command and not file.exists():
        minke(*command.split(), *NARROWED.split() * narrowed, "--out", file)
    device = "lavapipe" if on_software else "Vulkan" if on_gpu else "CPU"
    return Match(
        f"{title}{', narrowed' * narrowed}, {device}", file, on_gpu, *((32, 4) if narrowed else (128, 32))
    )


def one_round(match: Match, args: argparse.Namespace) -> Iterator[tuple[str, Speeds]]:
    runs = args.runs
    # A process chooses its devices once, and gives its memory back only by ending.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        theirs = process.submit(llamacpp.speeds, match.file, match.prompt, match.decode, runs, match.on_gpu)
        adapter = process.submit(llamacpp.adapter).result() if match.on_gpu else ""
    yield "llama.cpp", theirs.result()

    def bench(*options: str) -> Speeds:
        sizes = ["-p", match.prompt, "-n", match.decode, "-r", runs]
        report = json.loads(minke("bench", "-m", match.file, *sizes, *options, "--json"))
        return report["prefill_tok_s"], report["decode_tok_s"]

    if not match.on_gpu:
        yield "minke", bench("--backend", "cpu", *["--no-avx512"] * args.no_avx512)
        return
    with tempfile.TemporaryDirectory() as state:
        # The user's own tuning is neither used nor changed.
        os.environ["XDG_STATE_HOME"] = state
        yield "minke", bench("--backend", "wgpu", "--device", adapter)
        if args.tune:
            minke("tune", "-m", match.file, "--device", adapter, "--seconds", args.tune)
            yield "minke, tuned", bench("--backend", "wgpu", "--device", adapter)


def contestants(match: Match, args: argparse.Namespace) -> Iterator[tuple[str, Speeds]]:
    """Each engine's median speeds. They alternate, so that a slow minute does not fall on one alone."""
    rounds = [dict(one_round(match, args)) for _ in range(args.rounds)]
    for engine in rounds[0]:
        prefill = statistics.median(speeds[engine][0] for speeds in rounds)
        decode = statistics.median(speeds[engine][1] for speeds in rounds)
        yield engine, (prefill, decode)


def draw(results: list[Result], path: Path) -> None:
    """A bar for each of minke's speeds, as a multiple of llama.cpp's."""
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "minke"})
    minke_results = [result for result in results if result.engine != "llama.cpp"]
    labels = [result.title + result.engine.removeprefix("minke") for result in minke_results]
    size = (10, 1.2 + 0.3 * len(minke_results))
    figure, panels = pyplot.subplots(1, 2, sharey=True, figsize=size, layout="constrained")
    for phase, (panel, name) in enumerate(zip(panels, ["Prefill", "Decode"], strict=True)):
        ratios = [result.ratios[phase] for result in minke_results]
        colours = ["#35688f" if ratio >= 1 else "#c2502d" for ratio in ratios]
        bars = panel.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
        panel.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=3)
        panel.axvline(1, color="black", linewidth=1)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.set_xlabel(f"{name}: minke's speed over llama.cpp's")
        panel.set_xlim(min(1, *ratios) / 1.6, max(1, *ratios) * 1.6)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=f"GGUF files, or of {', '.join(MODELS)}")
    parser.add_argument("--backends", nargs="+", choices=["cpu", "vulkan"], default=["cpu", "vulkan"])
    parser.add_argument("--runs", type=int, default=3, help="timed runs after a warm-up; the median counts")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each engine; the median counts")
    parser.add_argument("--no-avx512", action="store_true", help="hold both engines to AVX2 on the CPU")
    parser.add_argument("--tune", type=int, default=0, metavar="SECONDS", help="also time minke after tuning")
    parser.add_argument("--chart", type=Path, default=HOME / "chart.svg", help="an SVG or PNG file to write")
    args = parser.parse_args()
    for model in args.models:
        if model not in MODELS and not Path(model).is_file():
            parser.error(f"{model} is not a file, nor one of {', '.join(MODELS)}")
    os.environ["RAYON_NUM_THREADS"] = str(llamacpp.THREADS)
    is_software = ", software " in minke("devices").splitlines()[0]

    results = []
    print(
        "| Model and device | Engine | Prefill, tokens/s | Decode, tokens/s |", "|---|---|---|---|", sep="\n"
    )
    for on_gpu in [backend == "vulkan" for backend in args.backends]:
        for match in (prepare(model, on_gpu, on_gpu and is_software) for model in args.models):
            theirs = None
            for engine, speeds in contestants(match, args):
                title = "" if theirs else match.title
                theirs = theirs or speeds
                ratios = [speed / baseline for speed, baseline in zip(speeds, theirs, strict=True)]
                results.append(Result(match.title, engine, speeds, ratios))
                pairs = zip(speeds, ratios, strict=True)
                cells = [
                    f"{float(f'{speed:.3g}'):,g}" + f" ({ratio:.2f})" * (not title) for speed, ratio in pairs
                ]
                print(f"| {title} | {engine} | {' | '.join(cells)} |", flush=True)
    draw(results, args.chart)


if __name__ == "__main__":
    main()
