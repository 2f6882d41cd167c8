"""What the helpers share: the project's folders and its binary."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MINKE = ROOT / "target/release/minke"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"


def build() -> None:
    subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=ROOT, check=True)


def minke(*arguments: object) -> str:
    """Runs minke, and returns its standard output."""
    return subprocess.run([MINKE, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def peak(*arguments: object) -> tuple[bytes, int]:
    """The same, with its peak resident bytes, mapped file pages included."""
    with subprocess.Popen([MINKE, *map(str, arguments)], stdout=subprocess.PIPE) as run:
        assert run.stdout
        text = run.stdout.read()
        _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit(f"minke failed with {arguments}")
    return text, usage.ru_maxrss * 1024
