"""What a task needs from this machine beside the agent's own settings."""

import os
import shutil
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from keryx.logins._source import Source
from keryx.model.errors import Unavailable
from keryx.model.redaction import Redactor

FOLDER_VARIABLE = "KERYX_LENT"
"""Names the folder that holds a loan's files, as the agent sees it."""


def print_command(file: str) -> str:
    """A shell command by which the agent reads one of a loan's files."""
    return f'cat "${FOLDER_VARIABLE}/{file}"'


@dataclass(frozen=True)
class Loan:
    """Only a description: making one reads files, and runs nothing. `|` joins two."""

    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    path_variables: dict[str, str] = field(default_factory=dict)
    """Each is set to the path of the file that it names."""
    renewed_files: dict[str, Source] = field(default_factory=dict)
    """Each holds a credential that the hub fetches and keeps fresh."""
    google: Source | None = None
    """Of access tokens, which Google's libraries accept only from a server."""
    programs: tuple[str, ...] = ()
    """The commands of the kept MCP servers."""
    readable: tuple[Path, ...] = ()
    instructions: str = ""
    endpoints: tuple[str, ...] = ()
    """Of the models and the kept MCP servers, each as scheme://host:port."""
    proxies: dict[str, str] = field(default_factory=dict, repr=False)
    """The proxy variables that the agent's own settings name. They are among `variables` too."""
    secrets: tuple[str, ...] = ()
    refusal: str | None = None
    """Why no task can run on these settings, with the cure."""

    def __or__(self, other: "Loan") -> "Loan":
        def joined(first: Any, second: Any) -> Any:
            if isinstance(first, tuple):
                return tuple(dict.fromkeys(first + second))
            return first | second if isinstance(first, dict) else first or second

        return Loan(*(joined(getattr(self, each.name), getattr(other, each.name)) for each in fields(self)))

    def as_optional(self) -> "Loan":
        """For a fallback model, whose lack of a login stops no task."""
        files = {name: replace(source, is_needed=False) for name, source in self.renewed_files.items()}
        google = self.google and replace(self.google, is_needed=False)
        return replace(self, renewed_files=files, google=google, refusal=None)

    def check(self, path: str, redactor: Redactor) -> None:
        """Teach the redactor the secrets, and raise if a task could not run. A helper that has worked is not rerun."""
        redactor.learn(self.secrets)
        if self.refusal:
            raise Unavailable(self.refusal)
        self.programs_on(path)
        for source in (*self.renewed_files.values(), self.google):
            if source and source.is_needed:
                redactor.learn(source.credential().secrets)

    def programs_on(self, path: str) -> list[Path]:
        found = []
        for name in self.programs:
            if (program := shutil.which(name, path=path)) is None or (os.sep in name and not name.startswith(os.sep)):
                raise Unavailable(
                    f"a kept MCP server runs `{name}`, which is not a program on PATH: "
                    "install it, or give its absolute path in the agent's settings"
                )
            found.append(Path(program).absolute())
        return found
