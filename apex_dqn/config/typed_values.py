"""Reads the value of `--set NAME=VALUE`, whether it is typed as in TOML or as in Python."""

import ast
import re
import tomllib
from typing import Any

from apex_core.errors import UsageError
from apex_core.setting_types import TypedFloat

_WORDS = {"true": True, "false": False, "null": None}


def parse_assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--set takes section.key=value, not {text!r}")
    name, value = name.strip(), value.strip()
    # An argument of the user's own has no type to tell a pair from a decimal or a thousand.
    if re.search(r"args\.", name) and re.fullmatch(r"[-+.\d ]+(,[-+.\d ]+)+", value):
        raise UsageError(
            f"{name}={value} is ambiguous; write a number without commas, put several in "
            f"brackets, or put text in quotes, as in {name}='\"{value}\"'"
        )
    try:
        return name, parse_value(value)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise UsageError(f"cannot read the value in {text!r}; put text in quotes") from None


def parse_value(text: str) -> Any:
    """A bare word needs no quotes, inside brackets too, since a shell takes quotes away."""
    if re.fullmatch(r"[-+]?(\d+\.\d*|\.\d+)(e[-+]?\d+)?", text, re.IGNORECASE):
        return TypedFloat(text)
    if re.match(r"\d+[-:]\d", text):  # TOML would make a date or a time of it.
        return text
    try:
        return tomllib.loads(f"value = {text}", parse_float=TypedFloat)["value"]
    except tomllib.TOMLDecodeError:
        if not text.startswith(("(", "[", "{")):
            return _word(text)
    return ast.literal_eval(_BareWords().visit(ast.parse(text, mode="eval")))


def _word(text: str) -> Any:
    return None if text == "None" else _WORDS.get(text.lower(), text)


class _BareWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(parse_value(node.id))

    def visit_Attribute(self, node: ast.Attribute) -> ast.Constant:
        return ast.Constant(ast.unparse(node))
