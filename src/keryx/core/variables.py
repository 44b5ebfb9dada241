"""Expanding `${NAME}` in settings from the hub's environment."""

import os
import re

from keryx.core.errors import Unavailable

_VARIABLE = re.compile(r"\$\{(\w+)\}")  # only with braces, so that a lone $ in a password stays


def expanded(text: str) -> str:
    try:
        return _VARIABLE.sub(lambda found: os.environ[found[1]], text)
    except KeyError as missing:
        raise Unavailable(f"${missing.args[0]} is not set in the hub's environment") from None


def variables_in(text: str) -> list[str]:
    return _VARIABLE.findall(text)


def program_environment(env: dict[str, str], pass_env: tuple[str, ...]) -> dict[str, str]:
    given = {name: f"${{{name}}}" for name in pass_env} | env
    return {name: expanded(value) for name, value in given.items()}
