"""Keeps a server busy with 32 clients, some of them rude, then compares its speed with `minke bench`'s.

python scripts/soak_server.py [--seconds 300] [--backend cpu]

It fails on a 5xx, a hang, a wrong answer, memory that grows, or less than 95% of the speed.
"""

import argparse
import http.client
import json
import random
import statistics
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from common import ROOT, SMOLLM2, build, minke
from server import Server, serving

CLIENTS = 32
CONTEXT = 2048
PATIENCE = 120
MAX_GROWTH = 0.05
MIN_SPEED = 0.95
ROUTES = ["/v1/chat/completions", "/v1/completions", "/v1/messages", "/v1/responses"]
CALLING = json.loads((ROOT / "tests/fixtures/dialogues.json").read_bytes())["parallel"]
JUNK: list[Any] = [None, -1, 1e30, "", "x", [], [[]], {}, {"type": 7}, True]


def asking(route: str, text: str) -> dict[str, Any]:
    key = {"/v1/completions": "prompt", "/v1/responses": "input"}.get(route)
    return {key: text} if key else {"messages": [{"role": "user", "content": text}]}


def damaged(value: Any, rng: random.Random) -> Any:
    """With junk in place of some of its parts."""
    if rng.random() < 0.08:
        return rng.choice(JUNK)
    if isinstance(value, dict):
        return {key: damaged(inner, rng) for key, inner in value.items()}
    return [damaged(inner, rng) for inner in value] if isinstance(value, list) else value


def visit(server: Server, rng: random.Random) -> tuple[str, int]:
    """One request. Returns its kind, and its status."""
    kind = rng.choice(["plain", "plain", "tools", "hang up", "overflow", "cut off", "damaged"])
    route = rng.choice(ROUTES)
    words = " ".join(str(rng.random()) for _ in range(rng.randrange(1, 12)))
    request = asking(route, "1" * 2 * CONTEXT if kind == "overflow" else words)
    request |= {"max_tokens": rng.randrange(40), "stream": rng.random() < 0.5}
    if kind == "tools":
        route = ROUTES[0]
        request = CALLING | {"messages": CALLING["messages"][:1]}
    elif kind == "hang up":
        request |= {"max_tokens": None, "ignore_eos": True}
    elif kind == "damaged":
        request = damaged(CALLING | request | {"tool_choice": "required", "temperature": 1, "n": 1}, rng)
    body = json.dumps(request)

    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=PATIENCE)
    connection.request("POST", route, body[: rng.randrange(len(body))] if kind == "cut off" else body)
    if kind == "hang up":
        time.sleep(rng.random() * 2)
        connection.close()
        return kind, 0
    reply = connection.getresponse()
    text = reply.read().decode()
    connection.close()
    assert reply.status < 500 and "server_error" not in text and "api_error" not in text, (body, text)
    assert kind != "tools" or reply.status == 429 or text.count("get_weather") == 2, text
    return kind, reply.status


def client(server: Server, seed: int, end: float) -> Counter[tuple[str, int]]:
    rng = random.Random(seed)
    seen = Counter[tuple[str, int]]()
    while time.monotonic() < end:
        seen[visit(server, rng)] += 1
    return seen


def resident(server: Server) -> int:
    return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(server.pid)]))


def soak(seconds: float, backend: str) -> float:
    """Returns by what share memory grew from the second fifth of the time to the last."""
    options = [
        "-m",
        ROOT / "tests/fixtures/trained",
        "-c",
        CONTEXT,
        "--cache-ram=16MB",
        "--parallel=8",
        "--queue=20",
    ]
    with serving(*options, "--backend", backend) as server, ThreadPoolExecutor(CLIENTS) as pool:
        end = time.monotonic() + seconds
        sizes = []
        clients = [pool.submit(client, server, seed, end) for seed in range(CLIENTS)]
        for _ in range(100):
            time.sleep(seconds / 100)
            sizes.append(resident(server))
        seen = sum((future.result() for future in clients), Counter[tuple[str, int]]())
    for (kind, status), count in sorted(seen.items()):
        print(f"{count:7} {kind}: {status or 'no reply awaited'}")
    early = max(sizes[20:40])
    late = max(sizes[80:])
    print(f"resident memory: {early / 1e6:.1f} MB after the warm-up, and {late / 1e6:.1f} MB at the end")
    return late / early - 1


def streamed_speed(server: Server, prompt: int, answer: int) -> float:
    """Tokens a second as a client sees them, from the first event to the last."""
    request = {
        "prompt": random.sample(range(1000, 9000), prompt),
        "max_tokens": answer + 1,
        "ignore_eos": True,
    }
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=PATIENCE)
    connection.request("POST", "/v1/completions", json.dumps(request | {"stream": True}))
    times = [time.perf_counter() for line in connection.getresponse() if line.startswith(b"data")]
    return answer / (times[-1] - times[0])


def speed(backend: str) -> float:
    """The median ratio of runs that take turns."""
    ratios = []
    options = ["-m", SMOLLM2, "--backend", backend, "-c", CONTEXT]
    with serving(*options, "--keep-alive", PATIENCE) as server:
        streamed_speed(server, 32, 8)
        for _ in range(7):
            bench = json.loads(minke("bench", *options, "-p32", "-n128", "-r1", "--json"))["decode_tok_s"]
            ratios.append(streamed_speed(server, 32, 128) / bench)
    median = statistics.median(ratios)
    print(f"decode speed over bench's: {median:.3f}, from {min(ratios):.3f} to {max(ratios):.3f}")
    return median


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--backend", default="auto")
    arguments = parser.parse_args()
    build()
    growth = soak(arguments.seconds, arguments.backend)
    ratio = speed(arguments.backend)
    if growth > MAX_GROWTH or ratio < MIN_SPEED:
        raise SystemExit(
            f"memory may grow by {MAX_GROWTH:.0%}, and the speed must be {MIN_SPEED:.0%} of bench's"
        )
