"""Algorithms by name. Nothing in this package needs Ray or knows of environments."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from rl_service.helpers.errors import InputError, suggestion
from rl_service.helpers.names import import_object, match_name

if TYPE_CHECKING:
    from rl_service.policies.method import Method

METHODS = {
    "masac_lv": "masac_lv:MASACLV",
    "masac": "masac:MASAC",
    "isac": "masac:ISAC",
    "bsi": "bsi:BSI",
    "maddpg": "maddpg:MADDPG",
    "mappo": "mappo:MAPPO",
    "ippo": "mappo:IPPO",
    "mrrc": "mrrc:MRRC",
    "mrrc_no_irr": "mrrc:MRRCNoIRR",
    "mrrc_no_mnr": "mrrc:MRRCNoMNR",
    "facmac": "facmac:FACMAC",
    "qmix": "qmix:QMIX",
    "vdn": "qmix:VDN",
    "qtran": "qtran:QTRAN",
    "maac": "maac:MAAC",
    "irat": "irat:IRAT",
    "pqn": "pqn:PQN",
    "happo": "happo:HAPPO",
}
PAPER_NAMES = {"MRRC-IRR": "mrrc_no_irr", "MRRC-MNR": "mrrc_no_mnr"}  # there, the dash means "without"
CLASS_NAMES = {reference.partition(":")[2]: name for name, reference in METHODS.items()}


def method_name(name: Any, key: str = "algorithm") -> str:
    """The registered name that `name` spells, or a `module:Class` reference as it is."""
    if not isinstance(name, str):
        raise InputError(f"{key}: should be a name; {suggestion(str(name), METHODS)}")
    known = match_name(name, [*METHODS, *PAPER_NAMES])
    if known is None and ":" not in name:
        raise InputError(f"{key}: unknown algorithm '{name}'; {suggestion(name.lower(), METHODS)}")
    return PAPER_NAMES.get(known, known) if known else name


def method_class(name: str) -> type[Method]:
    from rl_service.policies.method import Method  # torch is slow to import

    name = method_name(name)
    if name in METHODS:
        return resolve_name(f"{__name__}.{METHODS[name]}")
    found = import_object(name, "algorithm")
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(f"algorithm: '{name}' should be a subclass of rl_service.policies.method.Method")
    return found
