"""What a task or a mission's step may ask for. The flags, MCP arguments and file keys follow from these fields."""

import hashlib
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from keryx.core.records import ONE_OR_MANY, Line, Parameters, Prose, Record, RelativePath, short_for
from keryx.runners.instructions import Context, Labels, ModelName, ProfileName, SatelliteName, Skills, Toolsets
from keryx.tasks.budget_records import Budget
from keryx.verify.requirements import Requirements

MAX_STEPS = 2_000
StepId = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
StepKind = Literal["task", "review", "approval", "action"]
_AN_AGENTS = (
    *Requirements.model_fields,
    "runner",
    "model",
    "profile",
    "max_attempts",
    "timeout_seconds",
    "toolsets",
    "satellite",
    "labels",
    "read_only",
    "never_ask",
)
_AN_ACTIONS = ("goal", "parameters", "inputs", "compensation", "receipt")
_KEYS = {
    "task": {*_AN_AGENTS, "goal", "budget", "context", "skills", "inputs", "final_approval"} - {"hidden_files"},
    "review": {"goal", "runner"},
    "approval": {"goal"},
    "action": {"action", *_AN_ACTIONS},
    "tool": {"tool", *_AN_ACTIONS},
}
_REQUIRED = {"task": "goal", "review": "runner", "action": "action", "tool": "tool"}
Recovery = Literal["auto", "shadow"]
DEFAULT_RUNNER = "default"


class Input(Record):
    step: StepId
    """An earlier step. It is needed, whether or not `needs` names it."""
    file: RelativePath | None = None
    """A text file of that step's result. The default is its report, or an action's output."""


Inputs = Annotated[
    dict[StepId, Annotated[Input, BeforeValidator(short_for("step"), json_schema_input_type=str | Input)]],
    Field(max_length=32),
]


class ActionCall(Record):
    action: Line
    """`system.operation`, as config.toml declares it."""
    parameters: Parameters = {}
    inputs: Inputs = {}
    """More parameters, by name, from earlier results. A compensation may also name its own step."""


class StepSpec(Requirements):
    id: StepId
    needs: Annotated[tuple[StepId, ...], ONE_OR_MANY] = ()
    """It starts when these are verified or accepted, on their merged results."""
    kind: Literal[StepKind, "tool"] | None = None
    """The default is `task`, or what the key `action` or `tool` says."""
    goal: Prose | None = None
    """What to do. For a review or an approval, the question."""
    runner: Line | None = None
    """The default is the mission's, as for the next eight. For a review, a runner or a reviewer model."""
    profile: ProfileName | None = None
    max_attempts: int | None = Field(None, ge=1, le=20)
    timeout_seconds: float | None = Field(None, gt=0, le=86_400)
    toolsets: Toolsets | None = None
    satellite: SatelliteName | None = None
    labels: Labels | None = None
    read_only: bool | None = None
    never_ask: bool | None = None
    model: ModelName | None = None
    """The default is the mission's, if the step has the mission's runner."""
    budget: Budget | None = None
    context: Context = ()
    """Beside the mission's, as for `skills`."""
    skills: Skills = ()
    inputs: Inputs = {}
    """Earlier results, by name: text for an agent, parameters for an action."""
    final_approval: bool = False
    """Later steps wait until a person accepts this one, even if it is verified."""
    action: Line | None = None
    """`system.operation`, to be asked for through the gate."""
    tool: Line | None = None
    """The name of a registered tool, to be called through the gate."""
    parameters: Parameters = {}
    compensation: Annotated[
        ActionCall | None,
        BeforeValidator(lambda value: value and short_for("action")(value), json_schema_input_type=str | ActionCall),
    ] = None
    """The action that undoes this one, if the mission fails."""
    receipt: bool = False
    """Run the mission's checks first, and hand the action that result and its receipt."""

    @property
    def stated_kind(self) -> Literal[StepKind, "tool"]:
        return self.kind or ("action" if self.action else "tool" if self.tool else "task")

    @property
    def all_needs(self) -> tuple[str, ...]:
        inputs = [*self.inputs.values(), *(self.compensation.inputs.values() if self.compensation else ())]
        implied = [each.step for each in inputs if each.step != self.id or each in self.inputs.values()]
        return tuple(dict.fromkeys([*self.needs, *implied]))

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        kind, given = self.stated_kind, self.model_dump(exclude_defaults=True).keys() - {"id", "needs", "kind"}
        if "hidden_files" in given:
            raise ValueError("`hidden_files` belongs at the top, since it holds for every step")
        if stray := given - _KEYS[kind]:
            raise ValueError(f"a step of the kind `{kind}` takes no `{min(stray)}`")
        if kind in _REQUIRED and _REQUIRED[kind] not in given:
            raise ValueError(f"a step of the kind `{kind}` needs `{_REQUIRED[kind]}`")
        return self


class TaskSpec(Requirements):
    goal: Prose
    """What to do. Bullets under `## Acceptance` that begin with `check:` are run as checks."""
    workspace: Line | None = None
    """A folder's absolute path on the hub. The agent works on a copy; with none, in an empty folder."""
    runner: Line = DEFAULT_RUNNER
    """The default is the hub's, else the agent that is installed."""
    model: ModelName | None = None
    profile: ProfileName | None = None
    """A Hermes profile."""
    satellite: SatelliteName | None = None
    """Run there and nowhere else. `hub` is the hub's own machine."""
    labels: Labels = ()
    """Run on a satellite that has them all."""
    max_attempts: int = Field(3, ge=1, le=20)
    """Failures go back to the agent until these are used."""
    timeout_seconds: float | None = Field(None, gt=0, le=86_400)
    """For each attempt. The default is the runner's."""
    in_place: bool = False
    """Work in the folder itself."""
    read_only: bool = False
    """The agent can change no file."""
    never_ask: bool = False
    """Run all commands unasked, a push too. Only in the sandbox."""
    toolsets: Toolsets | None = None
    """The only ones that Hermes may use, beside the gate's tools. The default is all."""
    final_approval: bool | None = None
    """Put the result in the inbox until a person accepts or rejects it. The default for a mission."""
    budget: Budget | None = None
    context: Context = ()
    """Workspace files whose present text the agent is handed."""
    recall: bool = False
    """Hand the agent what the project's knowledge has on the goal."""
    skills: Skills = ()
    """Hermes skills to load."""
    tasks: Annotated[tuple[StepSpec, ...], Field(max_length=MAX_STEPS), ONE_OR_MANY] = ()
    """The steps that make it a mission. `checks` then judge their merged result."""
    max_parallel: int | None = Field(None, ge=1, le=256)
    """How many steps may run at once."""
    replan: bool = False
    """When a step or the mission is refuted, have `runner` add steps, once."""
    recovery: Recovery | None = None
    """`shadow` only records a retry, replan or compensation. The default is the hub's."""

    @property
    def digest(self) -> str:
        """Defaults are left out, so that a release which adds a field does not change it."""
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()
