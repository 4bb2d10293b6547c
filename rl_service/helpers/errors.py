"""The endings that users are told about in a sentence."""

from collections.abc import Iterable
from difflib import get_close_matches

from rl_service.helpers.uris import without_secrets


class Explained(Exception):
    """Its message is for users, so whatever it quotes, it holds no password."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


class InputError(Explained, ValueError):
    """Bad input. The message names the cause and the fix; the command exits with status 2."""


class TrainingError(Explained, RuntimeError):
    """A run that started and cannot go on; the command exits with status 1."""


class WorkerLost(TrainingError):
    """A learner, or a runner that could not be replaced. The run can go on from its last checkpoint."""


class Interrupted(Exception):
    """Work that was asked to stop, and has saved itself."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """The nearest valid name, or all of them when none is near."""
    names = list(known)
    nearest = get_close_matches(name, names, n=1, cutoff=0.55)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(names) or 'nothing'}"
