"""From a sweep's job file to its cells: one plain job for each combination in the grid.

Later layers win: the file, `per_algorithm`, the grid, the search, and last the command line.
"""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Any

from rl_service.helpers.errors import InputError, suggestion
from rl_service.jobs.files import flattened, layered, merged, nested
from rl_service.jobs.schema import SWEEP_KEYS, Job
from rl_service.policies import method_name
from rl_service.storage.locations import safe_name
from rl_service.sweeps.space import Range, Search, parse_space

CASES = "cases"  # the axis whose values are pieces of a job
MAX_TRIALS = 20_000
FIRST_SEARCH_SEED = 1_000_000  # a search scores settings on these, and confirms its winner on `seeds`
DEFAULT_SEARCH_SEEDS = 3

Data = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    setting: Data  # by dotted key; only what differs between cells
    job: Data  # without a seed
    space: dict[str, Range]  # empty in a search of the algorithm's own
    label: str
    folder: str = ""
    tasks: Sequence[Data] = ()  # pieces of a job, if a search scores its settings on several

    def on_tasks(self) -> list[Cell]:
        """The cell on each of its tasks, which lie over its job."""
        return [
            replace(
                self,
                setting=self.setting | flattened(task),
                job=merged(self.job, task),
                label=f"{self.label} on task {index}",
                tasks=(),
            )
            for index, task in enumerate(self.tasks)
        ] or [self]

    def at(self, point: Mapping[str, Any]) -> Cell:
        """The cell with a value for each key of its space."""
        changes = layered(*(nested(key, value) for key, value in point.items()))
        rounded = {key: float(f"{v:.3g}") if isinstance(v, float) else v for key, v in flattened(changes).items()}
        label = f"{self.label} {_label(rounded)}".strip()
        return replace(self, setting=self.setting | flattened(changes), job=merged(self.job, changes), label=label)


@dataclass(frozen=True)
class Grid:
    cells: list[Cell]
    seeds: list[int]
    search: Search | None

    @property
    def seeds_per_try(self) -> int:
        """How many seeds a search scores each setting on."""
        return (self.search.seeds or len(self.seeds)) if self.search else 0

    @property
    def trials_per_cell(self) -> int:
        searched = self.search.trials * self.seeds_per_try if self.search else 0
        return (searched + self.confirmed * len(self.seeds)) * len(self.cells[0].on_tasks())

    @property
    def confirmed(self) -> int:
        """The most settings of a cell that run on `seeds`: a search of the default space runs the default too."""
        return 2 if self.search and not all(cell.space for cell in self.cells) else 1


def search_seeds(count: int) -> range:
    return range(FIRST_SEARCH_SEED, FIRST_SEARCH_SEED + count)


def parse_grid(requested: Mapping[str, Any], overrides: Mapping[str, Any]) -> Grid:
    """`requested` has the command line's `overrides` in it already; they also pin any axis that they name."""
    known = [*Job.model_fields, *SWEEP_KEYS]
    for key in requested:
        if key not in known:
            raise InputError(f"unknown key '{key}'; {suggestion(str(key), known)}")
    base, pinned = (
        {key: value for key, value in part.items() if key not in (*SWEEP_KEYS, "seed")}
        for part in (requested, overrides)
    )
    search = None if requested.get("search") is None else Search.parse(requested["search"], "search")
    axes = _axes(requested.get("grid"), "grid")
    seeds = _seeds(requested, overrides, axes.pop("seed", None), search)
    per_algorithm = _per_algorithm(requested.get("per_algorithm"))
    cells: dict[str, Cell] = {}
    for changes in _combinations(axes):
        for cell in _cells(base, changes, pinned, per_algorithm, search):
            cells.setdefault(json.dumps(cell.setting, sort_keys=True, default=str), cell)
        _check_size(len(cells))
    grid = Grid(_named(list(cells.values())), seeds, search)
    _check_size(len(grid.cells) * grid.trials_per_cell)
    for cell in chain.from_iterable(map(Cell.on_tasks, grid.cells)):
        with blamed(cell):
            Job.parse(cell.job)
    return grid


@contextmanager
def blamed(cell: Cell) -> Iterator[None]:
    """A refusal says which of the sweep's settings it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} (in the setting '{cell.label}')") if cell.setting else error from None


def _mapping(section: Any, key: str) -> Data:
    if not isinstance(section, dict | None):
        raise InputError(f"{key} should be a mapping of keys to values, not {section!r:.60}")
    return section or {}


def _check_size(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise InputError(f"a sweep holds at most {MAX_TRIALS:,} trials; lower `seeds`, `grid` or `search.trials`")


def _axes(grid: Any, section: str) -> dict[str, list[Any]]:
    """An axis set to null is taken away."""
    axes = {key: values for key, values in flattened(_mapping(grid, section)).items() if values is not None}
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{section}.{key} should be a list of values, such as [0.1, 0.4] (got {values!r:.60})")
        if key == CASES and not all(isinstance(case, dict) for case in values):
            raise InputError(f"{section}.{key} should list pieces of a job, such as [{{env: spread, steps: 1e5}}]")
    return axes


def _combinations(axes: Mapping[str, list[Any]]) -> Iterator[Data]:
    _check_size(math.prod(map(len, axes.values())))
    pieces = [values if key == CASES else [nested(key, value) for value in values] for key, values in axes.items()]
    return (layered(*combination) for combination in product(*pieces))


def _seeds(
    requested: Mapping[str, Any], overrides: Mapping[str, Any], axis: list[Any] | None, search: Search | None
) -> list[int]:
    seeds, first = requested.get("seeds"), requested.get("seed")
    if axis and seeds is not None and "seeds" not in overrides:
        raise InputError("grid.seed and seeds say the same thing; keep `seeds`")
    if seeds is None:
        seeds = axis or (DEFAULT_SEARCH_SEEDS if search else 1)
    if isinstance(seeds, list) and first is not None and "seeds" not in overrides:
        if "seed" not in overrides:
            raise InputError("seed is where a count of seeds starts, but `seeds` is a list; keep one")
        seeds = len(seeds)
    if type(seeds) is int and isinstance(first, int | None):
        _check_size(seeds)
        seeds = list(range(first or 0, (first or 0) + seeds))
    if not (isinstance(seeds, list) and seeds and all(type(seed) is int and 0 <= seed < 2**63 for seed in seeds)):
        raise InputError("seeds should be a count of 1 or more from `seed`, or a list of whole numbers from 0")
    if len(set(seeds)) < len(seeds):
        raise InputError("seeds: a seed is repeated, and would only give the same run twice")
    if search and any(seed in search_seeds(MAX_TRIALS) for seed in seeds):
        raise InputError(f"seeds: the search uses those from {FIRST_SEARCH_SEED:,}; its winner needs fresh ones")
    return seeds


def _per_algorithm(section: Any) -> dict[str, Data]:
    """An entry that names an `algorithm` is a variant of it, under a name of the user's, with its settings too."""
    entries = {str(k): _mapping(v, f"per_algorithm.{k}") for k, v in _mapping(section, "per_algorithm").items()}
    plain: dict[str, Data] = {}
    for name, entry in entries.items():
        if "algorithm" not in entry:
            algorithm = method_name(name, f"per_algorithm.{name}")
            plain[algorithm] = merged(plain.get(algorithm, {}), entry)
    variants = {}
    for name, entry in entries.items():
        if "algorithm" in entry:
            algorithm = method_name(entry["algorithm"], f"per_algorithm.{name}.algorithm")
            variants[name] = layered(plain.get(algorithm, {}), entry, {"algorithm": algorithm})
    return plain | variants


def _cells(
    base: Data, changes: Data, pinned: Data, per_algorithm: Mapping[str, Data], search: Search | None
) -> Iterator[Cell]:
    """One combination of the grid, times its algorithm's own `grid`."""
    name = layered(base, changes, pinned).get("algorithm")
    if name is None:
        raise InputError("algorithm is missing")
    if not (isinstance(name, str) and name in per_algorithm):
        name = method_name(name)
    section, keys = f"per_algorithm.{name}", dict(per_algorithm.get(name, {}))
    own_axes = _axes(keys.pop("grid", None), f"{section}.grid")
    own_search = _mapping(keys.pop("search", None), f"{section}.search")
    if search and (unequal := own_search.keys() - {"space"} or keys.keys() & {"steps"}):
        raise InputError(f"{section}: every algorithm in a search gets the same budget; remove its `{unequal.pop()}`")
    pins = list(flattened(pinned))

    def free(values: Mapping[str, Any]) -> Data:
        return {key: v for key, v in values.items() if not any(f"{key}.".startswith(f"{pin}.") for pin in pins)}

    space, tasks = {}, []
    if search:
        tasks = [merged({k: v for k, v in task.items() if k != "score"}, pinned) for task in search.tasks or []]
        written = merged(search.space, _mapping(own_search.get("space"), f"{section}.search.space"))
        if not (space := free(parse_space(written))) and written:
            raise InputError(f"search.space: nothing is left to search for {name}; add a range, or set search=null")
    for own_changes in _combinations(own_axes):
        varied = layered(changes, own_changes, {"algorithm": name} if "algorithm" in changes else {})
        job = layered(base, keys, varied, pinned, {"algorithm": keys.get("algorithm", name)})
        if "seed" in job:
            raise InputError("seed: every setting of a sweep runs on the same seeds; give them in `seeds`")
        for key in space.keys() & flattened(varied).keys():
            raise InputError(f"{key} is in both `grid` and `search.space`; keep one")
        for key in free(flattened(layered(*tasks))).keys() & {*space, *flattened(varied), "algorithm", "seed"}:
            raise InputError(f"search.tasks: {key} is not a task's to set, since the sweep decides it")
        yield Cell(free(flattened(varied)), job, space, name, tasks=tasks)


def _named(cells: Sequence[Cell]) -> list[Cell]:
    """Keep of each setting only what varies, and name the cell and its folder after that."""
    first = cells[0].setting
    constant = [key for key in first if all(key in c.setting and c.setting[key] == first[key] for c in cells)]
    settings = [{key: value for key, value in cell.setting.items() if key not in constant} for cell in cells]
    labels = [_label(setting) or cell.label for cell, setting in zip(cells, settings, strict=True)]
    uses = Counter(safe_name(label).lower() for label in labels)
    named = []
    for cell, setting, label in zip(cells, settings, labels, strict=True):
        folder = safe_name(label)
        if not folder or uses[folder.lower()] > 1:
            folder += "_" + hashlib.sha256(repr(sorted(setting.items())).encode()).hexdigest()[:8]
        named.append(replace(cell, setting=setting, label=label, folder=folder))
    return named


def _label(setting: Mapping[str, Any]) -> str:
    """`masac_lv lambda2=0.4`: the algorithm and the task by name, and other keys by their last part."""
    ends = Counter(key.rpartition(".")[2] for key in setting)
    parts = [str(setting[key]) for key in ("algorithm", "env") if key in setting]
    for key, value in setting.items():
        if key not in ("algorithm", "env"):
            end = key.rpartition(".")[2]
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
            parts.append(f"{end if ends[end] == 1 else key}={text}")
    return " ".join(parts)
