"""Regenerates tests/fixtures from seeds, with values from `transformers`, `gguf`, Pillow, MLX and mlx-vlm.

pip install -r scripts/requirements.txt && python scripts/make_fixtures.py
"""

from common import ROOT, build
from fixtures import (
    blocks,
    drafters,
    embedding,
    images,
    llama,
    packed,
    saved,
    schemas,
    smollm2,
    synth,
    v2,
    v4,
    v41,
    vocabularies,
)

if __name__ == "__main__":
    build()
    folder = ROOT / "tests/fixtures"
    folder.mkdir(exist_ok=True)
    for fixture in (
        blocks,
        drafters,
        embedding,
        images,
        llama,
        packed,
        saved,
        schemas,
        smollm2,
        synth,
        v2,
        v4,
        v41,
        vocabularies,
    ):
        fixture.write(folder)
