"""Reads a task file, and merges flags into it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keryx.app.config import read_config
from keryx.core.documents import line_named_in, read_document, validate
from keryx.core.errors import InvalidInput
from keryx.core.home import Home
from keryx.tasks.spec import TaskSpec, waves


def combine(file: Path | None, flags: dict[str, Any], *, needs_goal: bool = True) -> TaskSpec:
    """Merge flags into a task file's fields. A list flag adds to the list; any other replaces the value."""
    fields = _fields_of(file, flags.get("runner")) if file else {}
    given = {name: value for name, value in flags.items() if value is not None}
    if "goal" in given or not needs_goal:
        fields.setdefault("goal", "-")
    if file:
        with placed_in(file, always=True):
            waves((stated := validate(TaskSpec, fields)).tasks)
        if stated.workspace:  # relative to the file, so that it means the same from anywhere
            fields["workspace"] = str((file.parent / Path(stated.workspace).expanduser()).resolve())
        if stated.budget and "budget" in given:
            given["budget"] = stated.budget.model_dump() | given["budget"]
        given = {
            name: [*(getattr(stated, name) or ()), *value] if isinstance(value, list) else value
            for name, value in given.items()
        }
    return validate(TaskSpec, fields | given)


def _fields_of(file: Path, runner: str | None) -> dict[str, Any]:
    fields = read_document(file)
    fields.pop("$schema", None)  # for editors
    if "schema" not in fields:
        return fields
    from keryx.compat.hermes_gpt.translation import translate

    with placed_in(file, always=True):
        return translate(fields, file.parent.resolve(), read_config(Home.from_environment()), runner).model_dump(
            mode="json", exclude_defaults=True
        )


def _with_foreign_key_names(file: Path | None, message: str) -> str:
    """Use hermes-gpt's names for the keys in a message, if the file is in its format."""
    with contextlib.suppress(InvalidInput):
        if file and file.is_file() and "schema" in (document := read_document(file)):
            from keryx.compat.hermes_gpt.translation import in_foreign_terms

            return in_foreign_terms(message, document)
    return message


@contextlib.contextmanager
def placed_in(file: Path | None, *, always: bool = False) -> Iterator[None]:
    """Add the file and line to an error that names a key. With `always`, add the file to other errors too."""
    try:
        yield
    except InvalidInput as error:
        message = _with_foreign_key_names(file, str(error))
        is_readable = file is not None and file.is_file()  # a pipe can be read only once
        line = line_named_in(message, file.read_bytes(), file.name) if file and is_readable else None
        if line is None and not always:
            raise
        raise InvalidInput(f"{file}: {f'line {line}: ' if line else ''}{message}") from None


def hide_own_file(spec: TaskSpec, file: Path | None) -> TaskSpec:
    """Hide a task file in the workspace from the agent, if it has hidden checks."""
    has_hidden = any(check.hidden for part in (spec, *spec.tasks) for check in part.checks)
    if file and spec.workspace and has_hidden and file.resolve().is_relative_to(spec.workspace):
        return spec.changed(hidden_files=(*spec.hidden_files, f"/{file.resolve().relative_to(spec.workspace)}"))
    return spec


def task_file_schema() -> dict[str, Any]:
    schema = TaskSpec.model_json_schema()
    del schema["$defs"]["StepSpec"]["properties"]["hidden_files"]
    for shape in (schema, *schema["$defs"].values()):
        for field in shape.get("properties", {}).values():
            _allow_single_item(field)
    schema["properties"]["$schema"] = {"type": "string"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "A Keryx task or mission"}


def _allow_single_item(field: dict[str, Any]) -> None:
    if field.get("type") == "array":
        field["anyOf"] = [
            {name: field.pop(name) for name in ("type", "items", "minItems", "maxItems") if name in field}
        ]
    if lists := [each for each in field.get("anyOf", ()) if each.get("type") == "array"]:
        field["anyOf"].append(lists[0]["items"])
