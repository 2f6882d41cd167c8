"""llama.cpp on the CPU, through `llama-cpp-python`."""

import os
import statistics
import time
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np


def load(model: Path, context: int, all_logits: bool = False) -> Any:
    threads = len(os.sched_getaffinity(0))
    return llama_cpp.Llama(
        str(model),
        n_ctx=max(context, 512),
        n_threads=threads,
        n_threads_batch=threads,
        logits_all=all_logits,
        flash_attn=True,
        verbose=False,
    )


def logits(model: Path, tokens: list[int]) -> Any:
    """[tokens, vocabulary], with llama.cpp's default rounding."""
    llama = load(model, len(tokens), all_logits=True)
    llama.eval(tokens)
    return np.array(llama.scores[: len(tokens)])


def speeds(model: Path, prompt: int, decode: int, runs: int) -> tuple[float, float]:
    """Prefill and decode in tokens a second, measured as `minke bench` measures them."""
    llama = load(model, prompt + decode)
    tokens = np.random.default_rng(0).integers(llama.n_vocab(), size=prompt + decode).tolist()
    timings = []
    for _ in range(1 + runs):
        llama.reset()
        start = time.perf_counter()
        llama.eval(tokens[:prompt])
        llama_cpp.llama_synchronize(llama.ctx)
        middle = time.perf_counter()
        for token in tokens[prompt:]:
            llama.eval([token])
            llama_cpp.llama_synchronize(llama.ctx)
        timings.append((middle - start, time.perf_counter() - middle))
    prefill_time, decode_time = (statistics.median(phase) for phase in zip(*timings[1:], strict=True))
    return prompt / prefill_time, decode / decode_time
