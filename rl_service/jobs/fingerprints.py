"""Digests of what a task rests on beside its job's text."""

import ast
import json
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import safetensors

from rl_service.helpers.files import digest
from rl_service.jobs.identity import Fingerprint, digest_of


def policy_fingerprint(
    teams: Mapping[str, Any], arrays: Mapping[str, np.ndarray], frozen: Iterable[str]
) -> Fingerprint:
    """Of the `teams` and `arrays` of a policy file, which need hold only the frozen teams' weights."""
    spaces = {agent: [*pair, team["state_size"]] for team in teams.values() for agent, pair in team["agents"].items()}
    prefixes = tuple(f"{team}/" for team in frozen)
    weights = [zlib.crc32(arrays[name].tobytes()) for name in sorted(arrays) if name.startswith(prefixes)]
    return {"spaces": digest_of(spaces)} | ({"weights": digest_of(weights)} if weights else {})


def fingerprint_of_format_1(policy: Path, job: Mapping[str, Any]) -> Fingerprint:
    """It stored none, but a run's policy file shows all of one but the code."""
    with safetensors.safe_open(policy, "numpy") as file:
        teams, names = json.loads(file.metadata()["rl_service"])["teams"], file.keys()
        frozen = [name for name, team in job.get("teams", {}).items() if team.get("policy")]
        return policy_fingerprint(teams, {name: file.get_tensor(name) for name in names if frozen}, frozen)


def code_fingerprint(names: Iterable[str]) -> Fingerprint:
    """Of these imported modules, and of what they import from their own project."""
    modules = [sys.modules[name] for name in names if name in sys.modules]
    files = {name: value for module in modules for name, value in _digests(module).items()}
    return {"code": digest_of(files)} if files else {}


@cache  # a process goes on running the code that it first imported
def _digests(module: ModuleType) -> dict[str, str]:
    """By module name. Comments and layout do not count."""
    name, file = module.__name__, getattr(module, "__file__", None) or ""
    if not Path(file).is_file() or name.partition(".")[0] in ("rl_service", *sys.stdlib_module_names):
        return {}
    if not file.endswith(".py"):
        return {name: digest(Path(file).read_bytes())}
    root = Path(file).absolute().parents[name.count(".") + file.endswith("__init__.py")]
    installed = root.name in ("site-packages", "dist-packages")  # its neighbours are other people's libraries
    found: dict[str, str] = {}
    waiting = {name: Path(file)}
    while waiting:
        current, path = waiting.popitem()
        tree = ast.parse(path.read_bytes())
        found[current] = digest(ast.unparse(tree).encode())
        for imported in _imports(tree, current if path.name == "__init__.py" else current.rpartition(".")[0]):
            package, stem = imported.partition(".")[0], root / imported.replace(".", "/")
            is_own = package == name.partition(".")[0] or not (installed or package == "rl_service")
            for source in (stem.with_suffix(".py"), stem / "__init__.py"):
                if is_own and imported not in found and source.is_file():
                    waiting[imported] = source
    return found


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Every name that may be a module's."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(package):
            yield (base := resolve_name("." * node.level + (node.module or ""), package))
            yield from (f"{base}.{alias.name}" for alias in node.names)
