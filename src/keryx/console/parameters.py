"""The form in which a person edits an action's parameters: a control for each, and what a sent form changes."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pydantic import JsonValue

from keryx.actions.fields import ParameterField, field_of
from keryx.core.display import parameter_text
from keryx.tasks.views.operations import InboxAction

_LONGEST_LINE = 120


@dataclass(frozen=True)
class Control:
    field: ParameterField

    @property
    def name(self) -> str:
        return f"parameter.{self.field.name}"

    @property
    def kind(self) -> Literal["choice", "line", "lines"]:
        if self.field.choices:
            return "choice"
        is_long = len(self.field.text) > _LONGEST_LINE or re.search("[\r\n]", self.field.text)
        return "lines" if is_long or {"array", "object"} & set(self.field.types) else "line"

    @property
    def text(self) -> str:
        """Return what the control holds until it is touched. A choice is sent as JSON."""
        if self.kind == "choice":
            return json.dumps(self.field.value) if self.field.is_set else ""
        return self.field.text

    @property
    def options(self) -> dict[str, str]:
        """Map what each choice sends to its label. The present value is always among them."""
        values = (*self.field.choices, *[self.field.value] * self.field.is_set)
        unset = {} if self.field.is_required and self.field.is_set else {"": "(not set)"}
        return unset | {json.dumps(each): parameter_text(each) for each in values}

    def tidied(self, sent: str) -> str:
        """Drop the blanks that a keyboard leaves round a value, unless the value had some."""
        sent, before = _as_sent(sent), _as_sent(self.text)
        if before != before.strip():
            return sent
        return sent.strip() if self.kind == "line" else sent.rstrip()

    def value_of(self, text: str) -> JsonValue:
        if self.kind != "choice":
            return None if not text and "null" in self.field.types else self.field.parsed(text)
        chosen = (each for each in self.field.choices if json.dumps(each) == text)
        return next(chosen, text)  # its schema refuses what is none of them


@dataclass
class Edit:
    parameters: dict[str, JsonValue] = field(default_factory=dict)
    unset: list[str] = field(default_factory=list)


def controls_of(card: InboxAction) -> list[Control]:
    return [Control(field_of(name, card.input_schema, card.action.action.parameters)) for name in card.action.editable]


def edit_in(form: Mapping[str, str], card: InboxAction) -> Edit:
    """Find what the person changed. A control that was left alone changes nothing, whatever a browser made of it."""
    edit = Edit()
    for control in controls_of(card):
        if control.name not in form or (text := control.tidied(form[control.name])) == _as_sent(control.text):
            continue
        if text or control.field.is_required:
            edit.parameters[control.field.name] = control.value_of(text)
        else:
            edit.unset.append(control.field.name)
    return edit


def _as_sent(text: str) -> str:
    """Normalise line endings and NULs, as a browser does even in a field that nobody has touched."""
    return re.sub(r"\r\n?", "\n", text).replace("\0", "\ufffd")
