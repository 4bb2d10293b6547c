"""Job files and KEY=VALUE overrides, as nested dictionaries."""

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.representer import SafeRepresenter

from rl_service.helpers.errors import InputError, suggestion
from rl_service.helpers.settings import Word
from rl_service.helpers.uris import holds_password

BUNDLED = Path(__file__).parents[1] / "tune_jobs"
MAX_BYTES, MAX_VALUES, MAX_DEPTH = 256 * 1024, 100_000, 32
TEXT_TAG = "tag:yaml.org,2002:str"


class _NotingWords(SafeConstructor):
    def text(self, node: Any) -> str:
        if not Word.is_one(text := self.construct_scalar(node)):
            return text
        word = Word(text)
        word.quoted = node.style is not None
        return word


class _QuotingWords(SafeRepresenter):
    def text(self, text: str) -> Any:
        return self.represent_scalar(TEXT_TAG, str(text), "'" if Word.is_one(text) else None)


_NotingWords.add_constructor(TEXT_TAG, _NotingWords.text)
_QuotingWords.add_representer(str, _QuotingWords.text)
_QuotingWords.add_representer(Word, _QuotingWords.text)


def parse_yaml(source: bytes | str, origin: str, as_stored: bool = False) -> Any:
    """YAML 1.2, in UTF-8 or UTF-16. In a stored job, text was run as text."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = SafeConstructor if as_stored else _NotingWords
    yaml.max_depth = MAX_DEPTH
    try:
        data = yaml.load(source)
    except DuplicateKeyError as error:
        key, line = str(error.problem).split('"')[1], error.problem_mark.line + 1
        raise InputError(f"{origin}, line {line}: the key '{key}' is repeated; keep one") from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = str(getattr(error, "problem", None) or error).strip().splitlines()[0]
        if mark and "\xa0" in (mark.buffer or ""):  # pasted from a web page, and invisible
            problem += "; replace the non-breaking spaces in it with plain ones"
        raise InputError(f"{origin}{f', line {mark.line + 1}' if mark else ''}: {problem}") from None
    for count, (depth, _) in enumerate(_values(data)):  # aliases can make a short file huge, or endless
        if count > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(f"{origin}: more than {MAX_VALUES:,} values or {MAX_DEPTH} levels of nesting")
    return data


def _values(data: Any, depth: int = 0) -> Iterator[tuple[int, Any]]:
    yield depth, data
    for part in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from _values(part, depth + 1)


def to_yaml(data: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style = _QuotingWords, False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump(data, text)
    return text.getvalue()


def bundled_jobs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.glob("*.yaml"))}


def find_job(name: str, beside: Path = Path()) -> Path:
    """A job file by path, or a bundled one by name."""
    path = beside / Path(name).expanduser()
    if path.exists() and not path.is_dir():
        return path
    short = name.removeprefix("tune_jobs/").removesuffix(".yaml")
    if short not in bundled_jobs():
        raise InputError(f"'{name}' is neither a file nor a bundled job; {suggestion(short, bundled_jobs())}")
    return bundled_jobs()[short]


def read_job(path: Path, extended_by: Sequence[Path] = (), as_stored: bool = False) -> dict[str, Any]:
    """A job file, laid over the one that it `extends`."""
    if path.resolve() in extended_by or len(extended_by) > MAX_DEPTH:
        raise InputError(f"{path}: `extends` goes round in a circle, or more than {MAX_DEPTH} files deep")
    try:
        with path.open("rb") as file:
            source = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(source) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 1024} kB, the limit for a job file")
    job = parse_yaml(source, str(path), as_stored)
    if not isinstance(job, dict):
        raise InputError(f"{path} should hold keys and values, such as `algorithm: mrrc`")
    base = job.pop("extends", None)
    if base is None:
        return job
    return merged(read_job(find_job(str(base), path.parent), [*extended_by, path.resolve()]), job)


def names_file(argument: str) -> bool:
    return "=" not in argument or Path(argument).is_file()


def load_job(arguments: Sequence[str]) -> dict[str, Any]:
    """The command line's `[JOB.yaml] [KEY=VALUE ...]`."""
    files = [argument for argument in arguments if names_file(argument)]
    if len(files) > 1:
        raise InputError(f"'{files[1]}' should be KEY=VALUE, with no spaces; a command takes one job file")
    job = read_job(find_job(files[0])) if files else {}
    job = merged(job, parse_overrides([argument for argument in arguments if argument not in files]))
    for key, values in flattened(job).items():
        if any(isinstance(value, str) and holds_password(value) for _, value in _values(values)):
            raise InputError(
                f"{key} holds a password, and a job is stored with its results; leave it out, and have your code read "
                "it from an environment variable"
            )
    return job


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals or not all(key.split(".")) or key.count(".") > MAX_DEPTH:
            raise InputError(f"'{argument}' should be KEY=VALUE, such as training.gamma=0.95")
        override = nested(key, parse_yaml(text, key))
        for repeated in flattened(override).keys() & flattened(overrides).keys():
            raise InputError(f"the key '{repeated}' is repeated; keep one")
        overrides = merged(overrides, override)
    return overrides


def nested(key: str, value: Any) -> dict[str, Any]:
    """`a.b` and a value as {a: {b: value}}. The keys of a sweep's `grid` and `search.space` keep their dots."""
    for section in ("grid", "search.space"):
        if key.startswith(f"{section}."):
            return nested(section, {key.removeprefix(f"{section}."): value})
    first, dot, rest = key.partition(".")
    return {first: nested(rest, value) if dot else value}


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both else value
    return result


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    return reduce(merged, layers, {})


def flattened(data: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    """Nested dictionaries as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        if isinstance(value, dict):
            flat |= {f"{key}{separator}{inner}": leaf for inner, leaf in flattened(value, separator).items()}
        else:
            flat[str(key)] = value
    return flat
