"""Compose's `${NAME:-default}`, which no maintained Python library implements."""

import logging
import re
from collections.abc import Mapping

logger = logging.getLogger("sandgate")

MAX_DEPTH = 32
MAX_LENGTH = 1 << 20

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_TOKEN = re.compile(
    rf"\$\$|\$(?P<plain>{_NAME})|\$\{{(?:(?P<name>{_NAME})(?P<operator>\}}|:?[-+?]))?|[{{}}]"
)


def interpolate(template: str, variables: Mapping[str, str]) -> str:
    """Raises ValueError if the template is malformed, or a required variable is missing."""
    return _expand(template, 0, variables, depth=0)[0]


def _expand(
    template: str, position: int, variables: Mapping[str, str] | None, depth: int
) -> tuple[str, int]:
    """Reads to the end, or inside `${` to its `}`. With no `variables` it only finds that end."""
    if depth > MAX_DEPTH:
        raise ValueError(f"variables are nested more than {MAX_DEPTH} deep")
    parts, length, open_braces = [], 0, 0
    while token := _TOKEN.search(template, position):
        parts.append(template[position : token.start()])
        position = token.end()
        if token[0] == "}" and depth and not open_braces:
            return "".join(parts), position
        if token[0] in ("{", "}", "$$"):
            open_braces += {"{": 1, "}": -1, "$$": 0}[token[0]]
            value = token[0][0]
        elif token[0] == "${":
            raise ValueError(
                "`${` must start `${NAME}` or `${NAME:-default}`. Write `$$` for a `$`"
            )
        elif token["plain"] or token["operator"] == "}":
            value = (
                "" if variables is None else _look_up(token["plain"] or token["name"], variables)
            )
        else:
            value, position = _choose(token, variables, depth)
        parts.append(value)
        if (length := length + len(value)) > MAX_LENGTH:
            raise ValueError(f"its variables expand to more than {MAX_LENGTH} characters")
    if depth:
        raise ValueError("a `${` has no closing `}`. Write `$$` for a `$`")
    return "".join(parts) + template[position:], len(template)


def _choose(
    token: re.Match[str], variables: Mapping[str, str] | None, depth: int
) -> tuple[str, int]:
    name, operator = token["name"], token["operator"]
    value = None if variables is None else variables.get(name)
    is_set = bool(value) if operator.startswith(":") else value is not None
    uses_word = variables is not None and is_set == operator.endswith("+")
    word, end = _expand(token.string, token.end(), variables if uses_word else None, depth + 1)
    if uses_word and operator.endswith("?"):
        raise ValueError(f"set the variable {name}" + (f": {word}" if word else ""))
    return word if uses_word else value or "", end


def _look_up(name: str, variables: Mapping[str, str]) -> str:
    if name not in variables:
        logger.warning("the compose file's variable %s is not set, so it is empty", name)
    return variables.get(name, "")
