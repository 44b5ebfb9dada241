"""The settings of tasks in config.toml."""

from typing import Annotated, Literal

from pydantic import Field

from keryx.actions.settings import ActionSettings
from keryx.core.records import ONE_OR_MANY, Line, Name, Paths, Record
from keryx.db.settings import DatabaseSettings
from keryx.forges.settings import ForgeSettings
from keryx.runners.settings import ReviewerConfig
from keryx.tasks.budget_records import RenewingBudget
from keryx.verify.requirements import NamedChecks, Require


class ProjectConfig(Record):
    max_running: int | None = Field(None, ge=1, le=256)
    """How many of its tasks may run at once."""
    budget: RenewingBudget | None = None
    """For all that its tasks spend while this is set, or with `per` in each day, week or month."""


class TaskSettings(ActionSettings, DatabaseSettings, ForgeSettings):
    workspaces: Paths = ()
    """Where callers other than the local user may work."""
    max_running: int = Field(3, ge=1, le=256)
    """Attempts and verifications at once on a hub. For a satellite, its capacity."""
    max_waiting: int = Field(16, ge=0, le=256)
    """Tasks whose agent may wait for a person without counting against any cap. Each keeps its process."""
    require: Require | None = None
    """`proof` holds for every task, whatever it asks. `no-regression` is the default of tasks that do not say."""
    examiner: Line | None = None
    """A runner that writes hidden tests from each task's goal. `default` is the task's own."""
    checks: dict[Name, NamedChecks] = {}
    projects: dict[Line, ProjectConfig] = {}
    recovery: Literal["auto", "shadow"] = "auto"
    """`shadow` only records a retry, a runner's rest, a replan or a compensation."""
    retry_seconds: Annotated[tuple[Annotated[float, Field(ge=0, le=86_400)], ...], ONE_OR_MANY] = (2, 8, 30)
    """The waits before each new attempt after a transient failure."""
    titles: ReviewerConfig | None = None
    """A model that writes short titles for long goals. It is sent the start of each goal that a list shows."""

    def checks_for(self, workspace: str | None) -> dict[str, NamedChecks]:
        return {name: each for name, each in self.checks.items() if str(each.workspace.resolve()) == workspace}
