"""Paths and storage URIs as users give them."""

import os
import re
from pathlib import Path


def is_uri(location: str) -> bool:
    return "://" in location and not location.startswith("file://")


def local_path(location: str) -> Path:
    return Path(location.removeprefix("file://")).expanduser()


def absolute(location: str) -> str:
    """The same from any directory. Links are not followed, so it stays the same when its target is gone."""
    return location if is_uri(location) else os.path.abspath(local_path(location))  # noqa: PTH100


def inside(location: str, *names: str) -> str:
    """A place within another. A URI keeps its query, which may name the endpoint."""
    base, mark, query = location.partition("?") if is_uri(location) else (location, "", "")
    return "/".join([base.rstrip("/"), *names]) + mark + query


def safe_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.+-]+", "_", text).strip(".")[:60]
