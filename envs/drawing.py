"""Pictures of tasks, with no display."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw

BLUE, RED, GREEN, AMBER, GREY, PALE = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#555555", "#cccccc"
PIXELS = 400
OVERSAMPLING = 2  # drawn larger, then shrunk, for smooth edges

Disc = tuple[Sequence[float] | np.ndarray, float, str]  # centre, radius, colour


def draw_discs(discs: Iterable[Disc], low: float = -1.0, high: float = 1.0) -> np.ndarray:
    """An RGB array of the square from `low` to `high`, y upwards. Later discs lie on top."""
    side = PIXELS * OVERSAMPLING
    scale = side / (high - low)
    image = Image.new("RGB", (side, side), "white")
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, 0, side - 1, side - 1), outline=PALE, width=2 * OVERSAMPLING)
    for (x, y), radius, colour in discs:
        pen.circle(((x - low) * scale, (high - y) * scale), radius * scale, fill=colour)
    return np.asarray(image.reduce(OVERSAMPLING))
