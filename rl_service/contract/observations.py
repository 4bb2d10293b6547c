"""Observations and states of any fixed-size space, as flat float32 vectors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

MIN_IMAGE_SIDE = 16  # smaller grids lose more to strided convolutions than they gain
MAX_IMAGE_SIDE = 64  # larger frames are shrunk


class Reader:
    """Reads values of one space. A value that does not fit it raises ValueError."""

    size: int
    image_shape: tuple[int, int, int] | None = None

    def __call__(self, value: Any) -> np.ndarray:
        raise NotImplementedError


def reader_for(space: spaces.Space, crop: bool = False) -> Reader:
    """With `crop`, images are read as the policies of format 1 read them."""
    match space:
        case spaces.Box() if layout := _image_layout(space):
            return ImageReader(space, layout, crop)
        case spaces.Box() | spaces.MultiBinary():
            return ArrayReader(space)
        case spaces.Discrete():
            return OneHotReader(np.array([space.n]), np.array([space.start]))
        case spaces.MultiDiscrete():
            return OneHotReader(space.nvec.ravel(), space.start.ravel())
        case spaces.Dict():
            return PartsReader({key: part for key, part in space.items() if key != "action_mask"}, crop)
        case spaces.Tuple():
            return PartsReader(dict(enumerate(space)), crop)
    raise ValueError(f"{type(space).__name__} spaces have no fixed size")


class ArrayReader(Reader):
    """Bytes are scaled to 0..1; other numbers pass as they are."""

    def __init__(self, space: Any) -> None:
        self.shape, self.size = space.shape, math.prod(space.shape)
        self.scale = _unit_scale(space) if space.dtype == np.uint8 else None

    def __call__(self, value: Any) -> np.ndarray:
        values = _shaped(np.asarray(value, np.float32), self.shape).ravel()
        return values * self.scale if self.scale else values


class ImageReader(Reader):
    """Channels last, scaled by the space's bounds, and averaged over square blocks until small enough.

    The last blocks also take in the rows and columns that are left over.
    """

    def __init__(self, space: spaces.Box, layout: str, crop: bool) -> None:
        self.shape, self.channels_first = space.shape, layout == "CHW"
        height, width, channels = ((dict(zip(layout, space.shape, strict=True))).get(axis, 1) for axis in "HWC")
        side = math.ceil(max(height, width) / MAX_IMAGE_SIDE)
        self.block = min(side, height), min(side, width)
        self.image_shape = height // self.block[0], width // self.block[1], channels
        self.size = math.prod(self.image_shape)
        self.spare = (0, 0) if crop else (height % self.block[0], width % self.block[1])
        tall, wide = (np.full(count, side) for count, side in zip(self.image_shape, self.block, strict=False))
        tall[-1] += self.spare[0]
        wide[-1] += self.spare[1]
        self.scale = (_unit_scale(space) / np.outer(tall, wide).astype(np.float32)).repeat(channels)

    def __call__(self, value: Any) -> np.ndarray:
        assert self.image_shape
        (height, width, channels), (tall, wide) = self.image_shape, self.block
        image = _shaped(np.asarray(value), self.shape)
        image = image.transpose(1, 2, 0) if self.channels_first else image
        rows = image[: height * tall].reshape(height, tall, -1, channels).sum(1, np.float32)
        rows[-1] += image[height * tall :][: self.spare[0]].reshape(-1, *rows.shape[1:]).sum(0, np.float32)
        blocks = np.einsum("hbwc->hbc", rows[:, : width * wide].reshape(height, width, wide, channels))
        blocks[:, -1] += rows[:, width * wide :][:, : self.spare[1]].sum(1)
        return blocks.ravel() * self.scale


class OneHotReader(Reader):
    def __init__(self, counts: np.ndarray, starts: np.ndarray) -> None:
        self.size = int(counts.sum())
        self.ranges = [range(start, start + count) for start, count in zip(starts, counts, strict=True)]

    def __call__(self, value: Any) -> np.ndarray:
        flat, offset, values = np.zeros(self.size, np.float32), 0, np.ravel(value).tolist()
        if len(values) != len(self.ranges):
            raise ValueError(f"{len(values)} values where its space has {len(self.ranges)}")
        for part, allowed in zip(values, self.ranges, strict=True):
            if part not in allowed:
                raise ValueError(f"the value {part} where its space has {allowed.start} to {allowed.stop - 1}")
            flat[offset + allowed.index(part)] = 1
            offset += len(allowed)
        return flat


class PartsReader(Reader):
    """The parts of a Dict or a Tuple, one after another."""

    def __init__(self, parts: Mapping[Any, spaces.Space], crop: bool) -> None:
        self.parts = {key: reader_for(part, crop) for key, part in parts.items()}
        self.size = sum(part.size for part in self.parts.values())
        if len(self.parts) == 1:
            self.image_shape = next(iter(self.parts.values())).image_shape
        if not self.parts:
            raise ValueError("there is nothing in its space to observe")

    def __call__(self, value: Any) -> np.ndarray:
        try:
            return np.concatenate([read(value[key]) for key, read in self.parts.items()])
        except LookupError:
            raise ValueError(f"not all the parts that its space has: {', '.join(map(str, self.parts))}") from None


def _image_layout(space: spaces.Box) -> str | None:
    shape = space.shape
    if len(shape) == 2 and space.dtype == np.uint8 and min(shape) >= MIN_IMAGE_SIDE:
        return "HW"
    if len(shape) == 3 and shape[0] < min(shape[1:]):
        return "CHW" if min(shape[1:]) >= MIN_IMAGE_SIDE else None
    return "HWC" if len(shape) == 3 and min(shape[:2]) >= MIN_IMAGE_SIDE else None


def _unit_scale(space: spaces.Box) -> np.float32:
    """Bounds beyond a byte's say nothing about the values: they are usually just the type's."""
    high = float(space.high.max())
    return np.float32(1 / high if 0 < high <= 255 else 1)


def _shaped(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if values.shape == shape:
        return values
    if values.squeeze().shape != tuple(side for side in shape if side != 1):
        raise ValueError(f"shape {values.shape} where its space has {shape}")
    return values.reshape(shape)
