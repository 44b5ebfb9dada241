"""What a task or a mission's step may ask for. The flags, MCP arguments and file keys follow from these fields."""

import difflib
import hashlib
import re
from collections.abc import Collection, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from keryx.core.errors import InvalidInput
from keryx.core.records import ONE_OR_MANY, Line, Parameters, Prose, Record, RelativePath, short_for
from keryx.runners.instructions import Context, Labels, ModelName, ProfileName, SatelliteName, Skills, Toolsets
from keryx.tasks.budget_records import Budget
from keryx.tasks.summaries import StepKind
from keryx.verify.requirements import Requirements

MAX_STEPS = 2_000
StepId = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
_REQUIRED = {"task": "goal", "review": "runner", "action": "action", "tool": "tool"}
Recovery = Literal["auto", "shadow"]
DEFAULT_RUNNER = "default"


def _usable_as_branch(name: str) -> str:
    if re.search(r"[\x00-\x20\x7f~^:?*[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|^[-/]|[/.]$|^(HEAD|@)?$|^refs/", name):
        raise ValueError("is not a name that git takes for a branch")
    return name


BranchName = Annotated[str, Field(max_length=200), AfterValidator(_usable_as_branch)]


class Destination(Record):
    """Where a result is landed."""

    onto: BranchName | None = None
    """The branch to land on. The default is the one that the task began on."""
    branch: BranchName | None = None
    """Commit to this branch instead. A new one starts from `onto`."""
    pr: bool = False
    """Push a branch, and open a pull request."""
    with_exam: bool = False
    """Also commit the examiner's test files that passed."""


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
    """The default is the mission's, as for the settings below. For a review, a runner or a reviewer model."""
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
    examiner: Line | None = None
    """A runner that writes hidden tests from the step's goal. The mission's examines only the whole."""
    budget: Budget | None = None
    context: Context = ()
    """Added to the mission's, as `skills` are."""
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
        if stray := given - _FIELDS_OF_KIND[kind]:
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
    """As the agent names it."""
    profile: ProfileName | None = None
    """A Hermes profile."""
    satellite: SatelliteName | None = None
    """Run only there. `hub` is the hub's own machine."""
    labels: Labels = ()
    """Run on a satellite with these labels."""
    max_attempts: int = Field(3, ge=1, le=20)
    """How many tries the agent gets."""
    timeout_seconds: float | None = Field(None, gt=0, le=86_400)
    """Seconds per attempt. The default is the runner's."""
    in_place: bool = False
    """Work in the workspace, not a copy."""
    read_only: bool = False
    """The agent can change no file."""
    never_ask: bool = False
    """Run all commands unasked, even a push. Needs the sandbox."""
    toolsets: Toolsets | None = None
    """Limit Hermes to these toolsets and the gate's tools."""
    final_approval: bool | None = None
    """Keep the result in the inbox until a person decides. The default for a mission."""
    budget: Budget | None = None
    """At this limit, wait for a person."""
    context: Context = ()
    """Workspace files to put in the prompt."""
    recall: bool = False
    """Add related project knowledge to the prompt."""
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
    land: bool = False
    """Commit the result once it is verified."""
    onto: BranchName | None = None
    """The branch to land on."""
    branch: BranchName | None = None
    """Land on a branch of its own."""
    pr: bool = False
    """Land as a pull request."""
    examiner: Line | None = None
    """A runner that writes hidden tests from the goal."""

    @property
    def destination(self) -> Destination | None:
        is_asked = self.land or self.onto or self.branch or self.pr
        return Destination(onto=self.onto, branch=self.branch, pr=self.pr) if is_asked else None

    @property
    def digest(self) -> str:
        """The SHA-256 of its JSON. Defaults are left out, so that adding a field changes no stored digest."""
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()


_SHARED_FIELDS = StepSpec.model_fields.keys() & TaskSpec.model_fields.keys()
_ACTION_FIELDS = {"goal", "parameters", "inputs", "compensation", "receipt"}
_FIELDS_OF_KIND = {
    "task": _SHARED_FIELDS - {"hidden_files"} | {"inputs"},
    "review": {"goal", "runner"},
    "approval": {"goal"},
    "action": {"action", *_ACTION_FIELDS},
    "tool": {"tool", *_ACTION_FIELDS},
}
_NEVER_INHERITED = {"goal", "budget", "final_approval", "examiner"}
_MERGED_BY_OWN_RULES = {*Requirements.model_fields, "context", "skills", "model", "profile", "toolsets"}
INHERITED_FIELDS = _SHARED_FIELDS - _NEVER_INHERITED - _MERGED_BY_OWN_RULES
"""A step that leaves one of these as None takes its mission's value."""


def waves(steps: Sequence[StepSpec]) -> list[list[int]]:
    """Group the steps' positions so that each group needs only earlier ones. Errors name their place in the file."""
    positions: dict[str, int] = {}
    for position, step in enumerate(steps):
        if positions.setdefault(step.id, position) != position:
            raise InvalidInput(f"`tasks.{position}.id`: an earlier step has the id `{step.id}` too")
    for position, step in enumerate(steps):
        if unknown := next((name for name in step.all_needs if name not in positions), None):
            key = "needs" if unknown in step.needs else "inputs" if step.inputs else "compensation"
            raise InvalidInput(f"`tasks.{position}.{key}`: there is no step `{unknown}`{_hint(unknown, positions)}")
    sorter = TopologicalSorter({step.id: step.all_needs for step in steps})
    try:
        sorter.prepare()
    except CycleError as error:
        members = error.args[1][:0:-1]
        first = members.index(min(members, key=positions.__getitem__))
        ring = members[first:] + members[: first + 1]
        shown = " needs ".join(f"`{name}`" for name in (ring if len(ring) <= 12 else [*ring[:10], "...", ring[-1]]))
        raise InvalidInput(f"`tasks.{positions[ring[0]]}.needs`: a cycle, in which {shown}") from None
    groups = []
    while ready := sorter.get_ready():
        groups.append(sorted(positions[name] for name in ready))
        sorter.done(*ready)
    return groups


def _hint(word: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(word, known, n=1)
    return f"; did you mean `{near[0]}`?" if near else ""
