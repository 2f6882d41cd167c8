"""Regenerates tests/fixtures from seeds, with values from `transformers`, `gguf`, Pillow, MLX and mlx-vlm.

pip install -r scripts/requirements.txt && python scripts/make_fixtures.py
"""

import argparse
import importlib

from common import ROOT, build

MODULES = [
    "blocks",
    "decoders",
    "drafters",
    "embedding",
    "granite",
    "images",
    "llama",
    "packed",
    "saved",
    "schemas",
    "smollm2",
    "synth",
    "v2",
    "v4",
    "v41",
    "vocabularies",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES, help="of scripts/fixtures; by default all")
    modules = parser.parse_args().modules
    build()
    folder = ROOT / "tests/fixtures"
    folder.mkdir(exist_ok=True)
    for name in modules:
        importlib.import_module(f"fixtures.{name}").write(folder)
