"""The types of settings: how their values are typed, and how TOML and JSON hold them."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
)

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_ONE_GROUP = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class TypedFloat(float):
    """A number that was read from text. As a count, 1.000 may be one or a thousand."""

    def __init__(self, text: str) -> None:
        self.text = text


def whole_number(value: Any) -> Any:
    """Whole numbers are also typed as 500k, 10M, 1B, 1e7 or 1,000,000."""
    text = value.text if isinstance(value, TypedFloat) else value
    if not isinstance(text, str):
        return value
    if _ONE_GROUP.fullmatch(text := text.strip()):
        plain = re.sub("[.,]", "", text)
        raise ValueError(f"{text} is ambiguous; for a count in thousands, write {plain}")
    if re.fullmatch(r"[1-9]\d{0,2}([., ])\d{3}(\1\d{3})*", text):
        return int(re.sub(r"\D", "", text))
    if typed := re.fullmatch(r"(\d*\.?\d+(?:e\d\d?)?)([kmb]?)", text.lower()):
        return Decimal(typed[1]) * _MULTIPLES[typed[2]]
    return value


def _written(value: Any) -> Any:
    """What TOML or JSON lacks becomes a table with one key, which starts with a dollar sign."""
    if value is None:
        return {"$none": True}
    if isinstance(value, tuple):
        return {"$tuple": _written(list(value))}
    if isinstance(value, list):
        return list(map(_written, value))
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: _written(each) for key, each in value.items()}
        return {"$dict": [_written(list(pair)) for pair in value.items()]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    return value


def _read(value: Any) -> Any:
    """The inverse of `_written`. A value that is already plain stays as it is."""
    match value:
        case {"$none": True}:
            return None
        case {"$tuple": list(items)}:
            return tuple(map(_read, items))
        case {"$dict": list(pairs)}:
            return dict(map(_read, pairs))
        case {"$float": str(text)}:
            return float(text)
        case Mapping():
            return {_read(key): _read(each) for key, each in value.items()}
        case tuple():
            return tuple(map(_read, value))
        case list():
            return list(map(_read, value))
        case float():
            return float(value)
        case None | str() | int():
            return value
    if getattr(value, "shape", None) == ():  # One of NumPy's scalars.
        return _read(value.item())
    raise ValueError(f"a {type(value).__name__} cannot be recorded in config.toml")


def without_tuples(written: Any) -> Any:
    """For comparing settings, which format 1 stored with lists in place of tuples."""
    if isinstance(written, list):
        return list(map(without_tuples, written))
    if isinstance(written, dict):
        plain = {key: without_tuples(each) for key, each in written.items()}
        return plain.get("$tuple", plain)
    return written


def _absent_as(word: str) -> tuple[BeforeValidator, PlainSerializer]:
    """TOML has no null, so a setting that can be absent has a word for that."""
    return (
        BeforeValidator(lambda value: None if value == word else value),
        PlainSerializer(lambda value: word if value is None else value),
    )


_OFF_IN, _OFF_OUT = _absent_as("off")
_AUTO_IN, _AUTO_OUT = _absent_as("auto")

Arguments = Annotated[dict[str, Any], BeforeValidator(_read), PlainSerializer(_written)]
Fraction = Annotated[float, Field(ge=0, le=1)]
IntOrOff = Annotated[PositiveInt | None, _OFF_IN, _OFF_OUT]
FloatOrOff = Annotated[PositiveFloat | None, _OFF_IN, _OFF_OUT]
FractionOrOff = Annotated[Fraction | None, _OFF_IN, _OFF_OUT]
ScoreOrOff = Annotated[float | None, _OFF_IN, _OFF_OUT]
TextOrOff = Annotated[str | None, _OFF_IN, _OFF_OUT]
IntOrAuto = Annotated[PositiveInt | None, _AUTO_IN, _AUTO_OUT]
IndexOrAuto = Annotated[NonNegativeInt | None, _AUTO_IN, _AUTO_OUT]
FloatOrAuto = Annotated[PositiveFloat | None, _AUTO_IN, _AUTO_OUT]
BoolOrAuto = Annotated[bool | None, _AUTO_IN, _AUTO_OUT]


def is_whole(annotation: Any) -> bool:
    """Whether a setting of this type is one whole number, or else absent."""
    inner = getattr(annotation, "__args__", ())
    is_sequence = getattr(annotation, "__origin__", None) is tuple
    return annotation is int or (not is_sequence and any(map(is_whole, inner)))
