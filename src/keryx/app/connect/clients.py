"""Where each MCP client keeps its servers, and how it spells one."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from keryx.core.config_files import Document, Format, Json, Toml, Yaml
from keryx.core.errors import InvalidInput
from keryx.core.home import path_in
from keryx.runners.hermes.profile import Profile

ClientName = Literal["claude", "codex", "cursor", "opencode", "gemini", "hermes"]
Entry = dict[str, Any]
# A call may start a hub, take a first snapshot and then wait 50 s, which is more than the common 60.
_CALL_SECONDS = 300
_START_SECONDS = 60
_FIRST_TURN_SECONDS = 15


@dataclass(frozen=True)
class Stdio:
    program: tuple[str, ...]
    variables: Mapping[str, str]


@dataclass(frozen=True)
class Http:
    hub: str


@dataclass(frozen=True)
class McpClient:
    title: str
    file: Callable[[], Path]
    format: Format
    section: str
    stdio: Entry = field(default_factory=dict)
    """What marks an entry as stdio."""
    http: Entry = field(default_factory=dict)
    defaults: Entry = field(default_factory=dict)
    """Set unless the user's entry has a value of its own."""
    startup_settings: Entry = field(default_factory=dict)
    """Top-level defaults, without which a first turn may begin before `keryx mcp` has started."""
    env_key: str = "env"
    headers_key: str = "headers"
    args_key: str | None = "args"
    """None if the arguments follow the program in `command`."""
    rival_keys: tuple[str, ...] = ()
    """Other ways to name a server or a token, which would override ours."""

    def entry(self, transport: Stdio | Http, token: str, old: Entry) -> Entry:
        """Build the server's entry. What the user added to `old` stays: keys, variables, headers and toolsets."""
        own = self._stdio(transport, token, old) if isinstance(transport, Stdio) else self._http(transport, token, old)
        owned = {"command", "url", self.args_key, self.env_key, self.headers_key, *self.stdio, *self.http}
        stale = {*owned, *self.rival_keys, *(() if isinstance(transport, Stdio) else ("cwd", "env_vars"))}
        return own | self.defaults | {key: value for key, value in old.items() if key not in stale}

    def _stdio(self, transport: Stdio, token: str, old: Entry) -> Entry:
        words: list[str] = _of_type(list, old.get(self.args_key or "command"))
        own = [at for at, word in enumerate(words) if word == "mcp" and (not at or "keryx" in str(words[at - 1]))]
        argv = [*transport.program, *(words[own[-1] :] if own else ["mcp"])]
        launch = {"command": argv[0], self.args_key: argv[1:]} if self.args_key else {"command": argv}
        added = _of_type(dict, old.get(self.env_key)).items()
        variables = {name: value for name, value in added if name not in ("KERYX_URL", "KERYX_HOME")}
        return {**self.stdio, **launch, self.env_key: {**variables, "KERYX_TOKEN": token, **transport.variables}}

    def _http(self, transport: Http, token: str, old: Entry) -> Entry:
        url, headers = f"{transport.hub}/mcp", {}
        if str(old.get("url")).partition("?")[0] == url:  # headers for one host are not for another
            url, added = old["url"], _of_type(dict, old.get(self.headers_key)).items()
            headers = {name: value for name, value in added if str(name).lower() != "authorization"}
        return {**self.http, "url": url, self.headers_key: {**headers, "Authorization": f"Bearer {token}"}}


def _of_type(kind: type, value: object) -> Any:
    return value if isinstance(value, kind) else kind()


def _claude_file() -> Path:
    older = path_in("CLAUDE_CONFIG_DIR", "~/.claude") / ".config.json"
    return older if older.exists() else path_in("CLAUDE_CONFIG_DIR", "~") / ".claude.json"


def _opencode_file() -> Path:
    """Return the global config file that takes precedence among those that OpenCode merges."""
    folder = path_in("XDG_CONFIG_HOME", "~/.config") / "opencode"
    files = [folder / name for name in ("opencode.jsonc", "opencode.json", "config.json")]
    return path_in("OPENCODE_CONFIG", next(filter(Path.exists, files), files[1]))


CLIENTS: dict[ClientName, McpClient] = {
    "claude": McpClient(
        "Claude Code", _claude_file, Json(), "mcpServers",
        stdio={"type": "stdio"}, http={"type": "http"}, defaults={"timeout": _CALL_SECONDS * 1_000},
    ),
    "codex": McpClient(
        "Codex", lambda: path_in("CODEX_HOME", "~/.codex") / "config.toml", Toml(), "mcp_servers",
        defaults={
            "startup_timeout_sec": _START_SECONDS,
            "tool_timeout_sec": _CALL_SECONDS,
            "default_tools_approval_mode": "approve",  # `codex exec` cancels a call that it would ask about
        },
        # Not `required`, with which Codex would not start at all while Keryx is out of reach.
        startup_settings={"mcp_optional_startup_grace_ms": _FIRST_TURN_SECONDS * 1_000},
        headers_key="http_headers", rival_keys=("bearer_token_env_var", "env_http_headers"),
    ),
    "cursor": McpClient(
        "Cursor", lambda: Path.home() / ".cursor/mcp.json", Json(comments=True, trailing_commas=True), "mcpServers",
        stdio={"type": "stdio"},
    ),
    "opencode": McpClient(
        "OpenCode", _opencode_file, Json(comments=True, trailing_commas=True), "mcp",
        stdio={"type": "local"}, http={"type": "remote", "oauth": False}, defaults={"timeout": _CALL_SECONDS * 1_000},
        env_key="environment", args_key=None,
    ),
    "gemini": McpClient(
        "Gemini CLI", lambda: path_in("GEMINI_CLI_HOME", "~") / ".gemini/settings.json", Json(comments=True),
        "mcpServers", http={"type": "http"}, rival_keys=("httpUrl",),
        defaults={"timeout": _CALL_SECONDS * 1_000},  # without one, `gemini mcp list` allows 5 s to start
    ),
    "hermes": McpClient(
        "Hermes", lambda: path_in("HERMES_HOME", "~/.hermes") / "config.yaml", Yaml(), "mcp_servers",
        rival_keys=("transport", "auth"),
    ),
}  # fmt: skip


def own_program() -> tuple[str, ...]:
    """Return the words with which a client starts this Keryx."""
    script = Path(sys.argv[0]).absolute()  # not resolved: a link such as ~/.local/bin/keryx outlasts an upgrade
    return (str(script),) if script.name == "keryx" else (sys.executable, "-P", "-m", "keryx")


def hermes_profiles(name: str | None) -> list[Profile]:
    """Return the named profile, or else all."""
    folder = CLIENTS["hermes"].file().parent
    profiles = Profile.all_in(folder) if name is None else [Profile.find(folder, name)]
    if not profiles or not profiles[0].folder.is_dir():
        raise InvalidInput(f"Hermes has no home at {folder}; run `hermes setup`, or set HERMES_HOME")
    return profiles


def table_in(parent: Document, name: str) -> Document:
    """Return a section of a config, and add it if it is missing."""
    if parent.get(name) is None:
        parent[name] = {}
    if not isinstance(table := parent[name], dict):
        raise InvalidInput(f"`{name}` should hold keys and values")
    return table
