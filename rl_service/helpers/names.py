"""How a name in a job becomes a Python object."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from rl_service.helpers.errors import InputError

LOWER_IS_BETTER = ("steps_to_target", "collisions")  # among the names of evaluation figures


def match_name(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` spells, whatever its case and separators: `MASAC-LV` is `masac_lv`."""

    def letters(text: str) -> str:
        return re.sub(r"[-_ ]", "", text.lower())

    return next((candidate for candidate in known if letters(candidate) == letters(name)), None)


def import_object(reference: str, key: str) -> Any:
    """Import `module:name`, looking in the current directory too. `key` is the job key to blame."""
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        return resolve_name(reference)
    except Exception as error:
        raise InputError(f"{key}: cannot import '{reference}' ({type(error).__name__}: {error})") from error
