"""What the helpers share: the project's folders and its binary."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MINKE = ROOT / "target/release/minke"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def build() -> None:
    subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=ROOT, check=True)


def minke(*arguments: object) -> str:
    """Runs minke, and returns its standard output."""
    return subprocess.run([MINKE, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout
