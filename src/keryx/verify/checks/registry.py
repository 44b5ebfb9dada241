"""The list of the kinds of check. Parsing, the schemas and the reference all follow from it."""

from typing import Annotated, get_args

from pydantic import BeforeValidator, Field

from keryx.verify.checks.artifact import ArtifactCheck
from keryx.verify.checks.base import BaseCheck
from keryx.verify.checks.browser import BrowserCheck
from keryx.verify.checks.command import CommandCheck
from keryx.verify.checks.file import FileCheck
from keryx.verify.checks.forbidden import ForbiddenCheck
from keryx.verify.checks.http import HttpCheck
from keryx.verify.checks.paths import PathsCheck
from keryx.verify.checks.plugin import PluginCheck
from keryx.verify.checks.review import ReviewCheck

AnyCheck = (
    CommandCheck
    | HttpCheck
    | BrowserCheck
    | PluginCheck
    | FileCheck
    | ArtifactCheck
    | PathsCheck
    | ForbiddenCheck
    | ReviewCheck
)
KINDS: dict[str, type[BaseCheck]] = {
    get_args(each.model_fields["kind"].annotation)[0]: each for each in get_args(AnyCheck)
}
_TaggedCheck = Annotated[AnyCheck, Field(discriminator="kind")]


def _command_by_default(value: object) -> object:
    if isinstance(value, bool):  # YAML reads the commands `true` and `false` as booleans
        value = str(value).lower()
    if isinstance(value, str):
        return {"kind": "command", "run": value}
    return {"kind": "command", **value} if isinstance(value, dict) else value


Check = Annotated[_TaggedCheck, BeforeValidator(_command_by_default, json_schema_input_type=str | _TaggedCheck)]
