"""The list of the kinds of check. Parsing, the schemas and the reference all follow from it."""

import operator
from functools import reduce
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, get_args

from pydantic import BeforeValidator, Field

from keryx.verify.checks.base import BaseCheck

_REGISTERED = (
    "keryx.verify.checks.command:CommandCheck",
    "keryx.verify.checks.http:HttpCheck",
    "keryx.verify.checks.browser:BrowserCheck",
    "keryx.verify.checks.plugin:PluginCheck",
    "keryx.verify.checks.file:FileCheck",
    "keryx.verify.checks.artifact:ArtifactCheck",
    "keryx.verify.checks.paths:PathsCheck",
    "keryx.verify.checks.forbidden:ForbiddenCheck",
    "keryx.verify.checks.review:ReviewCheck",
)
KINDS: dict[str, type[BaseCheck]] = {
    get_args(each.model_fields["kind"].annotation)[0]: each for each in map(resolve_name, _REGISTERED)
}
if TYPE_CHECKING:
    AnyCheck = BaseCheck
else:
    AnyCheck = reduce(operator.or_, KINDS.values())
_TaggedCheck = Annotated[AnyCheck, Field(discriminator="kind")]


def _command_by_default(value: object) -> object:
    if isinstance(value, bool):  # YAML reads the commands `true` and `false` as booleans
        value = str(value).lower()
    if isinstance(value, str):
        return {"kind": "command", "run": value}
    return {"kind": "command", **value} if isinstance(value, dict) else value


Check = Annotated[_TaggedCheck, BeforeValidator(_command_by_default, json_schema_input_type=str | _TaggedCheck)]
