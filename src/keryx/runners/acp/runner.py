"""Any ACP agent as a runner. Of the user's settings it gets the files that `home_files` names."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from keryx.core.errors import InvalidInput
from keryx.runners.acp.driver import AcpDriver
from keryx.runners.acp.settings import AcpRunnerConfig
from keryx.runners.agent.driver import Driver, DriverContext
from keryx.runners.agent.runner import AgentRunner
from keryx.runners.agent.user_settings import Login, OwnSettings, read_bytes
from keryx.runners.logins.keeper import LoginForm
from keryx.runners.logins.loan import Loan, endpoints_in

_URL = re.compile(rb"""https?://[^\s"',;]+""")
_USUAL_TOKEN_FIELDS = frozenset({
    "access_token", "refresh_token", "id_token", "expires_at", "expiry_date", "accessToken", "refreshToken",
    "expiresAt", "access", "refresh", "expires",
})  # fmt: skip


@dataclass(frozen=True)
class AcpRunner(AgentRunner):
    config: AcpRunnerConfig

    @staticmethod
    def read_settings(config: AcpRunnerConfig, model: str | None, isolated: bool) -> OwnSettings:
        if model:
            raise InvalidInput("Keryx cannot choose the model of an ACP agent: name it in the runner's `argv` or `env`")
        files = {name: read_bytes(Path.home() / name) for name in config.home_files}
        # Their formats are not known, so any address in them may be the model's.
        urls = [url.decode(errors="replace") for content in files.values() for url in _URL.findall(content)]
        logins = tuple(Login(form, Path.home() / form.file) for form in _login_forms(config))
        return OwnSettings(files=files, loan=Loan(endpoints=endpoints_in({"url": urls})), logins=logins)

    def driver(self, place: DriverContext) -> Driver:
        return AcpDriver(place, self.config.argv[1:])

    @property
    def login_forms(self) -> tuple[LoginForm, ...]:
        return _login_forms(self.config)

    @property
    def program_name(self) -> str:
        return self.config.argv[0]

    def login_folder(self, home: Path, state: Path, form: LoginForm) -> Path:
        # An agent that saves by renaming puts a file in place of the link to its login.
        return home if os.path.islink(state / form.file) else state  # noqa: PTH114


def _login_forms(config: AcpRunnerConfig) -> tuple[LoginForm, ...]:
    """Return a form for each JSON file of the agent's, since any of them may hold a login."""
    return tuple(LoginForm(name, _USUAL_TOKEN_FIELDS) for name in config.home_files if name.endswith(".json"))
