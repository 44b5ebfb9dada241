"""What may be asked for: the actions of config.toml, and those that the asker carries out itself."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from keryx.actions.settings import ActionConfig, ActionSettings, closed
from keryx.runners.settings import AGENT_SYSTEM

_HOUR, DAY_SECONDS = 3_600, 86_400


@dataclass(frozen=True)
class Declaration:
    name: str
    schema: Mapping[str, Any]
    expires_seconds: float
    config: ActionConfig | None = None
    """None for one that is built in."""
    performed_by: Literal["hub", "asker"] = "asker"
    only_through: str | None = None
    """The only interface through which its target system may be asked for anything."""
    covers_its_system: bool = False
    """It stands for every operation of its target system, and a policy sees only the operation's name."""
    description: str = ""
    """What the action does, for the person who decides."""

    @property
    def is_read_only(self) -> bool:
        return self.config is not None and self.config.read_only

    @property
    def approvers(self) -> int:
        return self.config.approvers if self.config else 1

    @property
    def editable(self) -> dict[str, Any]:
        """Return the schema of each parameter that an approver may change."""
        if self.config is None:
            return {}
        named = self.config.editable
        return {name: each for name, each in self.schema["properties"].items() if named is None or name in named}

    @cached_property
    def checker(self) -> "Checker":
        return Checker(self.schema)

    @cached_property
    def problem(self) -> str | None:
        """Say why its schema cannot be used, if that is so."""
        if self.config is None:
            return None
        import jsonschema  # slow to load, and a hub without actions never needs it

        try:
            jsonschema.Draft202012Validator.check_schema(dict(self.schema))
        except jsonschema.SchemaError as error:
            place = ".".join(map(str, ["parameters", *error.path]))
            return f"config.toml: `actions.{self.name}.{place}`: {error.message[:300]}"
        return None


def text_schema(*required: str, optional: tuple[str, ...] = ()) -> dict[str, Any]:
    properties = {name: {"type": "string"} for name in required + optional}
    return closed({"properties": properties, "required": list(required)})


_RISK = ("risk", "scope")
_BUILT_IN = (
    Declaration("hermes.terminal", text_schema("command", optional=("workdir", *_RISK)), _HOUR),
    Declaration("hermes.execute_code", text_schema("code", optional=_RISK), _HOUR),
    Declaration("hermes.edit", text_schema("path", "change", optional=_RISK), _HOUR),
    Declaration("hermes.kanban_unblock", text_schema("board", "card", "title", "status", "reason"), 7 * DAY_SECONDS),
    Declaration(f"{AGENT_SYSTEM}.command", text_schema("command", optional=("workdir", *_RISK)), _HOUR),
    Declaration(f"{AGENT_SYSTEM}.edit", text_schema("path", "change", optional=_RISK), _HOUR),
    Declaration(f"{AGENT_SYSTEM}.tool", text_schema("tool", "input", optional=_RISK), _HOUR),
)


def declarations_of(config: ActionSettings, more: Iterable[Declaration]) -> dict[str, Declaration]:
    configured = [
        Declaration(
            f"{system}.{operation}",
            closed(each.parameters),
            each.expires_seconds,
            each,
            "hub",
            description=each.description,
        )
        for system, operations in config.actions.items()
        for operation, each in operations.items()
    ]
    return {each.name: each for each in (*configured, *_BUILT_IN, *more)}


class Checker:
    """A JSON Schema, made ready to check parameters with."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        import jsonschema
        import referencing

        def pattern(validator: Any, expression: str, value: object, _: object) -> Iterator[Exception]:
            """Match a pattern as JSON Schema does, in which `$` does not match before a final newline."""
            if isinstance(value, str) and not re.search(re.sub(r"(?<!\\)\$(?=$|[|)])", r"\\Z", expression), value):
                yield jsonschema.ValidationError(f"{value[:200]!r} does not match {expression!r}")

        strict = jsonschema.validators.extend(jsonschema.Draft202012Validator, {"pattern": pattern})  # type: ignore[no-untyped-call]
        # With a registry of its own, a `$ref` is never fetched.
        self._validator = strict(schema, registry=referencing.Registry(), format_checker=jsonschema.FormatChecker())
        self._unresolvable = referencing.exceptions.Unresolvable

    def mismatch(self, parameters: Mapping[str, Any]) -> str | None:
        """Describe the first thing about `parameters` that the schema does not allow."""
        try:
            error = next(self._validator.iter_errors(parameters), None)
        except self._unresolvable as missing:
            return f"its schema refers to {missing.ref}, which is not in it"
        if error is None:
            return None
        message = error.message if len(error.message) <= 300 else f"{error.message[:100]} ... {error.message[-200:]}"
        return f"`{'.'.join(map(str, ['parameters', *error.path]))[:200]}`: {message}"
