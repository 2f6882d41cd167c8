"""Regenerates tests/fixtures from seeds. Every expected value comes from `transformers`, `gguf` or MLX.

pip install -r scripts/requirements.txt && python scripts/make_fixtures.py
"""

from common import ROOT, build
from fixtures import blocks, llama, packed, saved, smollm2, synth, v4

if __name__ == "__main__":
    build()
    folder = ROOT / "tests/fixtures"
    folder.mkdir(exist_ok=True)
    for fixture in (blocks, llama, packed, saved, smollm2, synth, v4):
        fixture.write(folder)
