"""Typed settings that refuse bad values in one sentence."""

import reprlib
from typing import Annotated, Any, ClassVar, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from rl_service.helpers.errors import InputError, suggestion


class Word(str):
    """Text in a job that its author may have meant as a boolean, or as nothing."""

    MEANINGS: ClassVar = dict.fromkeys(["yes", "on", "true"], True) | dict.fromkeys(["no", "off", "false"], False)
    quoted = False

    @classmethod
    def is_one(cls, text: str) -> bool:
        return text.lower() in cls.MEANINGS or text == "None"

    @property
    def meaning(self) -> bool | None:
        return self.MEANINGS.get(self.lower())


def setting(default: Any, meaning: str, **limits: Any) -> Any:
    """A field, with the meaning that `rl-service list` shows and pydantic's limits (`ge`, `lt`, ...)."""
    return Field(default, description=meaning, **limits)


def _is_numeric(kind: Any) -> bool:
    return kind in (int, float) or (get_origin(kind) in (Union, Annotated) and any(map(_is_numeric, get_args(kind))))


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _truth_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and _is_numeric(cls.model_fields[str(info.field_name)].annotation):
            raise ValueError("should be a number")
        return value

    @classmethod
    def parse(cls, values: Any, section: str = "") -> Self:
        """Validate `values`, which stand under the dotted key `section` of a job."""
        prefix = f"{section}." if section else ""
        if not isinstance(values, dict):
            raise InputError(f"{section or 'a job'} should be a mapping of keys to values, not {reprlib.repr(values)}")
        for key in values:
            if key not in cls.model_fields:
                raise InputError(f"unknown key '{prefix}{key}'; {suggestion(str(key), cls.model_fields)}")
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(str(part) for part in first["loc"] if not str(part).startswith(("constrained-", "literal[")))
            message = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if not key:
                raise InputError(f"{section or 'job'}: {message}") from None
            if first["type"] == "missing":
                raise InputError(f"{prefix}{key} is missing") from None
            raise InputError(f"{prefix}{key}: {message} (got {reprlib.repr(first['input'])})") from None
