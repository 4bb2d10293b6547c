"""Observations and states of any space, as flat float32 vectors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate

from rl_service.contract.entities import Entities

MIN_IMAGE_SIDE = 16  # smaller grids lose more to strided convolutions than they gain
MAX_IMAGE_SIDE = 64  # larger frames are shrunk
LISTED_ITEMS = 16  # of a Sequence


class Reader:
    """Reads values of one space. A value that does not fit it raises ValueError."""

    size: int
    image_shape: tuple[int, int, int] | None = None
    grid_shape: tuple[int, int, int] | None = None  # of an array with three axes that is no image
    entities: tuple[Entities, ...] = ()
    has_bytes = False

    def __call__(self, value: Any) -> np.ndarray:
        raise NotImplementedError

    def as_bytes(self, value: Any) -> np.ndarray:
        """If it `has_bytes`: 255 times what a call gives, with nothing lost."""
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
        case spaces.Sequence():
            return SequenceReader(space)
    raise ValueError(f"{type(space).__name__} spaces have no fixed size")


class ArrayReader(Reader):
    """Bytes are scaled to 0..1; other numbers pass as they are."""

    def __init__(self, space: Any) -> None:
        self.shape, self.size = space.shape, math.prod(space.shape)
        self.grid_shape = space.shape if len(space.shape) == 3 else None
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
        self.has_bytes = space.dtype == np.uint8 and not crop

    def __call__(self, value: Any) -> np.ndarray:
        return self.as_bytes(value) / np.float32(255) if self.has_bytes else self._averaged(value)

    def as_bytes(self, value: Any) -> np.ndarray:
        return np.minimum(255 * self._averaged(value) + 0.5, 255).astype(np.uint8)

    def _averaged(self, value: Any) -> np.ndarray:
        image = _shaped(np.asarray(value), self.shape)
        image = image.transpose(1, 2, 0) if self.channels_first else np.atleast_3d(image)
        kind = np.uint16 if image.dtype == np.uint8 and math.prod(self.block) <= 64 else np.float32
        for axis in (0, 1) if image.strides[0] > image.strides[1] else (1, 0):  # whole runs of memory first
            image = _block_sums(image.swapaxes(0, axis), self.block[axis], self.spare[axis], kind).swapaxes(0, axis)
        return image.ravel() * self.scale


def _block_sums(lines: np.ndarray, block: int, spare: int, kind: type) -> np.ndarray:
    """Along the first axis. Adding slices is ten times as fast as a sum that changes the type."""
    end = len(lines) // block * block
    sums: np.ndarray = lines[:end:block].astype(kind)
    for offset in range(1, block):
        sums += lines[offset:end:block]
    for line in lines[end : end + spare]:
        sums[-1] += line
    return sums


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
        self.size = 0
        for part in self.parts.values():
            self.entities += tuple(each.model_copy(update={"start": self.size + each.start}) for each in part.entities)
            self.size += part.size
        if len(self.parts) == 1:
            (only,) = self.parts.values()
            self.image_shape, self.grid_shape, self.has_bytes = only.image_shape, only.grid_shape, only.has_bytes
        if not self.parts:
            raise ValueError("there is nothing in its space to observe")

    def __call__(self, value: Any) -> np.ndarray:
        return np.concatenate([read(self._part(value, key)) for key, read in self.parts.items()])

    def as_bytes(self, value: Any) -> np.ndarray:
        ((key, read),) = self.parts.items()
        return read.as_bytes(self._part(value, key))

    def _part(self, value: Any, key: Any) -> Any:
        try:
            return value[key]
        except LookupError:
            raise ValueError(f"not all the parts that its space has: {', '.join(map(str, self.parts))}") from None


class SequenceReader(Reader):
    """The count; the mean, least and greatest of all the items; then the first few, each after a flag."""

    def __init__(self, space: spaces.Sequence) -> None:
        self.space, self.read = space, reader_for(space.feature_space)
        self.entities = (
            Entities(start=1 + 3 * self.read.size, count=LISTED_ITEMS, size=1 + self.read.size, present=0),
        )
        self.size = self.entities[0].stop

    def __call__(self, value: Any) -> np.ndarray:
        flat = np.zeros(self.size, np.float32)
        given = iterate(self.space.stacked_feature_space, value) if self.space.stack else value
        if len(items := np.array([self.read(item) for item in given])):
            listed = np.insert(items[:LISTED_ITEMS], 0, 1, axis=1).ravel()
            known = np.concatenate([[len(items)], items.mean(0), items.min(0), items.max(0), listed])
            flat[: len(known)] = known
        return flat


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
