"""The one place where a URI becomes text for a message, a tag or a stored file."""

import re
from urllib.parse import parse_qsl, quote, unquote, urlsplit

MASK = "***"
ESCAPE_IT = "in a password, write / as %2F, ? as %3F and # as %23"
HARMLESS_KEYS = ("endpoint_override", "region", "scheme")  # of a query; all other values are hidden
SECRET_KEYS = re.compile(r"passw|pwd|secret|token|credential|^sig$|signature|api.?key|access.?key", re.IGNORECASE)
URI = re.compile(r"\b[A-Za-z][\w+.-]+:/\S*[^\s.,;:)'\"]")  # a Path has lost one of the slashes


def _parts(uri: str) -> tuple[str, str, str, list[tuple[str, str]], str]:
    """The scheme, the user with any password, the host and path, the query, and the fragment.

    People paste passwords with `/`, `?` and `#` unescaped, which a parser takes for the end of the host. So the
    user reaches to the last `@` that can end one.
    """
    found = re.fullmatch(r"(?s)([\w+.-]+:/{1,2})?(?:([^/]*|(?!/).*[:?].*)@)?(.*)", uri)
    assert found
    scheme, user, rest = found.groups("")
    if re.search(r"[?&]\w+=", user):  # the `@` may as well be inside a value of the query
        return scheme, f"{user}@{rest}", "", [], ""
    split = urlsplit(f"x:/{rest}" if rest[:1] != "/" else f"x://{rest}")
    place = split.path if rest[:1] == "/" else split.path[1:]
    return scheme, user, place, parse_qsl(split.query, keep_blank_values=True), split.fragment


def shown(uri: str) -> str:
    """Enough of a URI to know the place by."""
    scheme, user, place, query, _ = _parts(uri)
    pairs = [
        f"{key}={shown(value) if key in HARMLESS_KEYS else MASK}" if value else MASK for key, value in query
    ]  # a key with no value may be a token
    return f"{scheme}{f'{MASK}@' * bool(user)}{place}{'?' * bool(pairs)}{'&'.join(pairs)}"


def without_secrets(text: str, uri: str = "") -> str:
    """`text` with every URI in it as `shown`. Libraries quote scraps of the one that they were given: name it."""
    _, user, _, query, fragment = _parts(uri)
    secrets = [user, fragment, *(value or key for key, value in query if key not in HARMLESS_KEYS)]
    secrets += [_parts(value)[1] for key, value in query if key in HARMLESS_KEYS]
    spellings = {spelling for secret in secrets for spelling in (secret, unquote(secret), quote(secret, safe=""))}
    scraps = spellings | {
        scrap for spelling in spellings for scrap in re.split(r"[\s/:;@?#&=+]", spelling) if len(scrap) > 2
    }
    if scraps := scraps - {""}:
        text = re.sub("|".join(map(re.escape, sorted(scraps, key=len, reverse=True))), MASK, text, flags=re.IGNORECASE)
    return URI.sub(lambda found: shown(found[0]), text)


def holds_password(text: str) -> bool:
    """Whether `text` is a URI with something that is plainly secret in it."""
    scheme, user, _, query, _ = _parts(text)
    return scheme.endswith("//") and (":" in user or any(SECRET_KEYS.search(key) for key, _ in query))


def without_passwords(setting: str) -> str:
    """For a job's values, whose other queries tell settings apart. Only jobs of format 1 or from Python have any."""
    return URI.sub(lambda found: shown(found[0]) if holds_password(found[0]) else found[0], setting)


def has_unescaped_password(uri: str) -> bool:
    """A parser would read part of such a password as a host and a path, and send it there."""
    return bool(re.search(r"[/?#]", _parts(uri)[1]))
