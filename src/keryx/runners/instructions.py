"""What an agent is given beside its goal: tools, context and skills."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue

from keryx.core.operations import Operation
from keryx.core.records import ONE_OR_MANY, Record, RelativePath, Sha256, short_for

Toolset = Literal[
    "terminal", "file", "code_execution", "delegation", "web", "browser", "vision", "skills", "todo", "memory",
    "session_search",
]  # fmt: skip
Toolsets = Annotated[tuple[Toolset, ...], ONE_OR_MANY]
PROFILE_NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"
ModelName = Annotated[str, Field(pattern=r"^\w[^\s$]*$", max_length=200)]
ProfileName = Annotated[str, Field(pattern=PROFILE_NAME)]
Labels = Annotated[
    tuple[Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:=/-]{0,63}$")], ...],
    Field(max_length=32),
    ONE_OR_MANY,
]
SatelliteName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}$")]


class ContextRef(Record):
    path: RelativePath
    """A text file of the workspace."""
    sha256: Sha256 | None = None
    """Other content is refused."""


class SkillRef(Record):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    """A skill of the Hermes profile."""
    sha256: Sha256 | None = None
    """The hash of its SKILL.md. Other content is refused."""


Context = Annotated[
    tuple[Annotated[ContextRef, BeforeValidator(short_for("path"), json_schema_input_type=str | ContextRef)], ...],
    Field(max_length=32),
    ONE_OR_MANY,
]
Skills = Annotated[
    tuple[Annotated[SkillRef, BeforeValidator(short_for("name"), json_schema_input_type=str | SkillRef)], ...],
    Field(max_length=32),
    ONE_OR_MANY,
]


class Pin(Record):
    """A text that the agent is given as it was at submission, whatever happens to its file later."""

    kind: Literal["context", "skill", "knowledge", "issue"]
    name: str
    sha256: str

    @property
    def task_id(self) -> str | None:
        """The id of the earlier task that it was recalled from, if any."""
        source = self.name.partition(",")[0]
        return source.removeprefix("task:") if self.kind == "knowledge" and source.startswith("task:") else None


class Instructions(Record):
    """The prompt and the limits of one turn, on the hub or on a satellite."""

    goal: str
    briefing: str = ""
    """What an agent that can use it is told beside the goal."""
    follow_up: str = ""
    """A correction or a reply. Empty in the first turn."""
    knows_goal: bool = False
    """An earlier turn of this conversation was completed."""
    env: dict[str, str] = {}
    timeout_seconds: float | None = None
    """The default is the runner's."""
    toolsets: tuple[Toolset, ...] | None = None
    may_ask: bool = False
    """The agent gets a token for the gate, and so may ask for actions."""


class ActionTool(Record):
    name: str
    target_system: str
    operation: str
    description: str
    input_schema: dict[str, JsonValue]
    """The parameters, and beside them those of `proposal_id`, `receipt` and `wait_seconds` that they leave free."""
    parameters: tuple[str, ...]
    read_only: bool = False


@dataclass(frozen=True)
class GateTools:
    """The tools with which an agent asks for actions."""

    of_project: Callable[[str], tuple[ActionTool, ...]] = lambda project: ()
    general: tuple[Operation[Any], ...] = ()
    """Offered beside a project's own, if it has any."""
