"""The inputs that both keraslite and the checkpoints' own libraries are given."""

from pathlib import Path

import numpy as np

CHECKPOINTS = Path(__file__).parent / "checkpoints"
REAL_TEXTS, REAL_IMAGES = "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"

TEXTS = [
    "The cat sat.",
    "A warm morning, with the Café still shut",
    "it is snowing on the hills",
    "",
    "  naïve 東京 🙂\tends [SEP] <pad> here ",
    "The dog ran after the cat, and then went home. " * 40,
]
PAIRS = [[TEXTS[0], TEXTS[2]], [TEXTS[5], TEXTS[1]]]


def photos(height, width):
    """Two images of bytes, with waves, sharp edges and areas of pure black and white."""
    rows, columns = np.mgrid[:height, :width][..., None, None]
    pace = np.array([[0.11, 0.23, 0.05], [0.31, 0.07, 0.17]])
    waves = 128 + 170 * np.sin(rows * pace + 2 * np.cos(columns * pace[::-1]))
    edges = 60 * ((rows // 7 + columns // 11) % 2)
    return np.moveaxis((waves - edges).clip(0, 255).astype(np.uint8), 2, 0)
