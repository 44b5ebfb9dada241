"""Who is calling, what each role and level may do, and which tasks a caller reaches."""

import os
import re
import secrets
from datetime import datetime
from pathlib import Path
from typing import Literal, get_args

from pydantic import Field, SecretStr
from pydantic.json_schema import SkipJsonSchema

from keryx.core.records import Record, now, printable

Level = Literal["read_only", "cron", "skills", "skills_config", "workspace", "owner"]
LEVELS: tuple[Level, ...] = get_args(Level)
Role = Literal["agent", "approver", "viewer", "satellite", "admin"]
UserRole = Literal["viewer", "approver", "admin"]
Permission = Literal["read", "submit", "decide", "apply", "manage", "work"]
DEFAULT_PROJECT = "default"
SESSION_SECONDS = 14 * 86_400
GRANTS: dict[Role, frozenset[Permission]] = {
    "viewer": frozenset({"read"}),
    "agent": frozenset({"read", "submit"}),
    "approver": frozenset({"read", "submit", "decide"}),
    "admin": frozenset({"read", "submit", "decide", "apply", "manage"}),
    "satellite": frozenset({"work"}),
}
OPERATOR_SYSTEM = "keryx:operator"
GIT_VARIABLE = re.compile(
    r"GIT_((AUTHOR|COMMITTER)_(NAME|EMAIL)|CONFIG_\w+|SSH\w*|SSL_\w+|ASKPASS)|SSH_AUTH_SOCK|GNUPGHOME|GPG_TTY|EMAIL"
    r"|HOME|PATH|XDG_CONFIG_HOME|(GH|GITHUB|GL|GLAB|GITLAB|GITEA|FORGEJO)_\w*(TOKEN|HOST|URL|URI|CONFIG_DIR)"
)
"""The variables that say who commits, and how they sign and log in."""


class AgentLimits(Record):
    """What an agent's token may submit now. It reaches the tasks and actions that it could have submitted."""

    folders: tuple[str, ...] = ()
    """The `workspaces` of config.toml, with their links resolved."""
    level: Level | None = None


class Reach(Record):
    project: str | None = None
    """None for all."""
    limits: AgentLimits | None = None
    """None for the whole project."""
    principal_id: str | None = None
    """Its own actions are within its reach, whatever the limits."""
    sees_exams: bool = True
    """No agent does, since it could tell the worker."""


def reaches(level: Level | None, needed: Level) -> bool:
    return level is not None and LEVELS.index(level) >= LEVELS.index(needed)


class Principal(Record):
    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    """Never reused: whoever gets the name later has another. The hub's own principals have their name here."""
    name: str
    role: Role
    project: str
    local: bool = False
    """The user who runs the hub, through the CLI or `keryx mcp`. Not held to `workspaces`."""
    task_id: str | None = None
    """Set for the agent inside that task, which may do nothing but ask for actions."""
    level: Level | None = None
    """Its authority over the Hermes install."""
    token_ids: tuple[str, ...] = ()
    """The tokens that this call rests on. What it proposes or approves is void once one of them is revoked."""
    limits: SkipJsonSchema[AgentLimits] = Field(default_factory=AgentLimits, exclude=True)
    """The hub fills these in for each call of an agent. Without that it reaches no folder."""

    @classmethod
    def of_task(cls, task_id: str, project: str) -> "Principal":
        return cls(id=f"task:{task_id}", name=f"task:{task_id}", role="agent", project=project, task_id=task_id)

    def may(self, permission: Permission) -> bool:
        return permission in GRANTS[self.role]

    @property
    def key(self) -> str:
        return f"{self.project}/{self.id}"

    def goes_by(self, name: str) -> bool:
        """Whether this is its name, in whatever case."""
        return self.name.lower() == name.lower()

    @property
    def scope(self) -> str | None:
        """Its project, or None for all if it owns the home. For tasks and actions, see `reach`."""
        return None if self.local and self.role == "admin" else self.project

    @property
    def is_limited(self) -> bool:
        """Whether it reaches only what it could submit. People and the owner's clients reach their whole project."""
        return self.role == "agent" and not (self.local or self.task_id)

    @property
    def reach(self) -> Reach:
        """The tasks and actions that it may read and steer."""
        if not self.is_limited:
            return Reach(project=self.scope, sees_exams=self.role != "agent")
        return Reach(project=self.project, limits=self.limits, principal_id=self.id, sees_exams=False)


class Toolchain(Record):
    """Where the submitter's programs are."""

    path: str
    hermes_home: str | None = None

    @classmethod
    def of_this_process(cls) -> "Toolchain":
        entries = os.environ.get("PATH", os.defpath).split(os.pathsep)
        absolute = dict.fromkeys(printable(str(Path(entry).absolute())) for entry in entries if entry)
        home = os.environ.get("HERMES_HOME")
        return cls(
            path=os.pathsep.join(absolute), hermes_home=str(Path(home).expanduser().absolute()) if home else None
        )


class Caller(Record):
    principal: Principal
    toolchain: Toolchain | None = None
    """Only a local principal brings one; others get the hub's."""
    git_variables: dict[str, str] | None = Field(None, repr=False)
    """Of the shell in which the home's owner asks. They may hold a token, so they are never stored."""
    passphrase: SecretStr | None = None
    signed_in: bool = False
    """By a session, which the home's owner gets only for the passphrase."""
    over_mcp: bool = False
    """Some MCP clients send every call twice, so the same call is a repeat while the first is open."""


class Token(Record):
    id: str
    """The start of its SHA-256."""
    holder: Principal
    created_at: datetime
    expires_at: datetime | None
    distrusted: bool
    """It is from a restored backup, and works again after `keryx trust-restore`."""

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= now()


class ConnectedClient(Record):
    """A client that a person has let in by OAuth."""

    name: str
    project: str
    person: str
    redirect_uri: str
    expires_at: datetime
