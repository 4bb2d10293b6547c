"""Frames to a GIF or an MP4, with no display."""

from collections.abc import Sequence
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from PIL import Image

from rl_service.helpers.files import atomic_write

SUFFIXES = (".gif", ".mp4")
FRAMES_PER_SECOND = 10
MAX_SIDE = 480


def fitted(frame: np.ndarray) -> np.ndarray:
    """An RGB copy of bounded size, with the even sides that H.264 needs."""
    image = Image.fromarray(np.asarray(frame, np.uint8)).convert("RGB")
    scale = min(1, MAX_SIDE / max(image.size))
    width, height = (2 * max(round(side * scale / 2), 1) for side in image.size)
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


def write_video(path: Path, frames: Sequence[np.ndarray]) -> None:
    if path.suffix.lower() == ".gif":
        data = iio.imwrite("<bytes>", frames, extension=".gif", duration=1000 / FRAMES_PER_SECOND, loop=0)
    else:
        data = iio.imwrite(
            "<bytes>", frames, extension=".mp4", plugin="FFMPEG", fps=FRAMES_PER_SECOND, macro_block_size=2
        )
    with atomic_write(path) as file:
        file.write(data)
