"""All that a task's Hermes is lent: what its model providers need, logins, and what the runner keeps of the profile."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from keryx.core.documents import section, with_text
from keryx.core.errors import InvalidInput
from keryx.core.redaction import Redactor
from keryx.runners.hermes import HermesRunnerConfig
from keryx.runners.hermes.profile import Profile
from keryx.runners.hermes.user_sessions import opened
from keryx.runners.logins.clouds import aws_loan, google_loan
from keryx.runners.logins.keeper import CLAUDE_ENTRY, CLAUDE_LOGIN, LoginForm, LoginKeeper, is_in_keychain
from keryx.runners.logins.lender import Lender
from keryx.runners.logins.loan import (
    Loan,
    endpoints_in,
    guidance_loan,
    kept_servers,
    kept_skills,
    network_loan,
    secrets_in,
    server_loan,
    variables_named,
)
from keryx.runners.settings import Keep
from keryx.sandbox.launch import Mount
from keryx.sandbox.toolchains import program_mounts
from keryx.snapshots.working_copy import WorkingCopy

_USER_HOME = "home"
"""The folder, under a launch's scratch folder, that the sandbox shows as $HOME."""
_TOKEN_FIELDS = frozenset({
    "access_token", "refresh_token", "id_token", "expires_at", "expires_at_ms", "expires_in", "obtained_at",
    "last_refresh", "agent_key", "agent_key_id", "agent_key_expires_at", "agent_key_expires_in",
    "agent_key_obtained_at",
})  # fmt: skip
HERMES_LOGINS = LoginForm("auth.json", _TOKEN_FIELDS, withheld_providers=("spotify",))
_OWN_CLAUDE = LoginForm(".anthropic_oauth.json", CLAUDE_LOGIN.token_fields)
_CLAUDE_CODE = LoginForm(f".claude/{CLAUDE_LOGIN.file}", CLAUDE_LOGIN.token_fields)
_QWEN = LoginForm(".qwen/oauth_creds.json", frozenset({"access_token", "refresh_token", "expiry_date"}))
_PROVIDER_OF_LOGIN = {_OWN_CLAUDE: "anthropic", _CLAUDE_CODE: "anthropic", _QWEN: "qwen-oauth"}
_ALIASES = {
    "anthropic": "claude claude-code",
    "bedrock": "aws aws-bedrock amazon-bedrock amazon",
    "vertex": "google-vertex vertex-ai gcp-vertex vertexai",
    "lmstudio": "lm-studio lm_studio",
    "custom": "ollama vllm llamacpp llama.cpp llama-cpp local",
    "gemini": "google google-gemini google-ai-studio",
    "qwen-oauth": "qwen-portal qwen-cli",
}
_PROVIDER_OF = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}
_LM_STUDIO = "http://127.0.0.1:1234"
# The variables that hold a key. Of a provider that is not here, Keryx cannot tell whether it needs one.
_KEYS = {
    **{name: f"{name.upper()}_API_KEY" for name in ("deepseek", "xai", "nvidia", "minimax")},
    "openrouter": "OPEN(ROUTER|AI)_API_KEY",
    "openai-api": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_(API_KEY|TOKEN)|CLAUDE_CODE_OAUTH_TOKEN",
    "gemini": "(GOOGLE|GEMINI)_API_KEY",
    "zai": "(GLM|ZAI|Z_AI)_API_KEY",
    "kimi-coding": r"KIMI_\w*API_KEY",
    "alibaba": "DASHSCOPE_API_KEY",
    "huggingface": "HF_TOKEN",
    "ollama-cloud": "OLLAMA_API_KEY",
    "nous": "NOUS_API_KEY",
    **dict.fromkeys(("openai-codex", "xai-oauth", "minimax-oauth", "qwen-oauth"), "(?!)"),
    "auto": r"\w+_(API_KEY|BASE_URL|TOKEN)|AWS_(ACCESS_KEY_ID|PROFILE)",
}


@dataclass(frozen=True)
class Lending:
    """What a task borrows from one profile. Making it reads files and runs nothing."""

    profile: Profile
    config: dict[str, Any] = field(repr=False)
    """To be merged over the task's config.yaml."""
    loan: Loan = field(repr=False)
    _login_file: Path | None = None
    _other_logins: dict[LoginForm, Path] = field(default_factory=dict)
    _missing_login: str | None = None
    _isolated: bool = True

    @classmethod
    def of(cls, profile: Profile, runner: HermesRunnerConfig, model: str | None = None, *, isolated: bool) -> "Lending":
        """Work out what to lend. Raise if a file cannot be read, or `keep` names what the profile lacks."""
        whole, own_variables, shared = profile.config(), profile.variables(), runner.home == "shared"
        available = {**os.environ, **own_variables, **runner.variables}
        settings = _filled_in(profile.model_settings(), available)
        # The clouds' variables are lent below, in the form that the sandbox can use.
        variables = variables_named(r"(?!AWS_|BEDROCK_).*", profile.model_variables()) | runner.variables
        servers = _servers(runner.keep, profile, available)
        loan = Loan(variables=variables) | providers_loan(settings, available, isolated) | server_loan(servers)
        loan |= network_loan(own_variables | runner.variables)
        loan |= _guidance(runner.keep, profile, section(_filled_in(whole, available), "skills"))
        stored = _json_in(profile.login_file())
        others = _other_logins(profile, settings, available, stored)
        if not isolated:  # Hermes then reads and refreshes other programs' logins where they are
            loan |= Loan(variables=variables_named("CLAUDE_CONFIG_DIR", available))
        lent = [settings, loan.variables, *map(_part_to_lend, others.values())]
        loan |= Loan(secrets=tuple(secrets_in(lent)), endpoints=endpoints_in([*lent, _pools(stored, settings)]))
        config: dict[str, Any] = {"model": {"default": model}} if (model := model or runner.model) else {}
        config |= {"mcp_servers": servers} if servers else {}
        if loan.instructions:
            hint = section(whole, "agent").get("environment_hint")
            config["agent"] = {"environment_hint": "\n\n".join(filter(None, [str(hint or ""), loan.instructions]))}
        has_other = any(_PROVIDER_OF_LOGIN[form] == main_provider(settings) for form in others)
        missing = None if has_other else missing_login(settings, loan.variables, stored)
        vaults = [name for name in section(whole, "secrets") if section(whole, "secrets", name).get("enabled")]
        if missing and vaults and shared:  # Hermes then asks the secret manager itself
            missing = None
        elif missing and vaults:
            cure = f"put the model's key in {profile.folder / '.env'}, or in the hub's environment"
            loan |= Loan(refusal=f"Hermes gets its keys from `{vaults[0]}`, to which a task is given no access: {cure}")
        if isolated and lacks_copilot_token(settings, loan.variables, stored):
            cure = f"set COPILOT_GITHUB_TOKEN in {profile.folder / '.env'} to a token that may only use Copilot"
            loan |= Loan(refusal=f"Hermes has no token for Copilot, and the login of `gh` is not lent: {cure}")
        return cls(
            profile,
            config,
            loan,
            None if shared else profile.login_file(),
            {form: file for form, file in others.items() if (not shared if form is _OWN_CLAUDE else isolated)},
            missing,
            isolated,
        )

    def check(self, path: str, redactor: Redactor) -> str:
        """Teach the redactor the secrets, and raise if no task could run. Return a stamp of what would be lent."""
        self.loan.check(path, redactor)
        return hashlib.sha256(repr((self.config, self.loan, self._other_logins)).encode()).hexdigest()

    def missing_login(self) -> str | None:
        """Return what is wrong and what to do, if the model needs a login and has none that a task could use."""
        if "`anthropic`" in (self._missing_login or "") and not self._isolated and is_in_keychain(""):
            return None
        return self.loan.refusal or self._missing_login

    def lend(self, copy: WorkingCopy, home: Path, path: str, redactor: Redactor) -> Lender:
        """Carry out the loan for one process, which works in `copy` and has the Hermes home `home`.

        The lender's `env`, `mounts` and `endpoints` are for the launch. Close it when the process has ended.
        """
        self.loan.check(path, redactor)
        root = copy.root
        if model := section(self.config, "model").get("default"):
            _continue_with(model, home / "state.db")
        if self._login_file:
            _main_keeper(root, home).lend(self._login_file)
        for form, source in self._other_logins.items():
            folder = home if form is _OWN_CLAUDE else root / _USER_HOME
            (folder / form.file).parent.mkdir(parents=True, exist_ok=True)
            _keeper(root, home, form).lend(source, _part_to_lend(source))
        programs = [folder for program in self.loan.programs_on(path) for folder in program_mounts(program)]
        lender = Lender(self.loan, root / "lent", redactor, isolated=self._isolated)
        lender.env = self.loan.variables | lender.env
        if "CLOUDSDK_CONFIG" in self.loan.path_variables:
            lender.env.pop("GOOGLE_APPLICATION_CREDENTIALS", None)
        # What lies in the workspace comes with the copy, which the original must not cover.
        outside = [each for each in (*programs, *self.loan.readable) if not each.is_relative_to(copy.seen_at)]
        lender.mounts += map(Mount.read, outside)
        return lender


def sync_logins(root: Path, home: Path) -> list[str]:
    """Carry refreshed tokens between a task and the user, in either direction. Return the new secrets."""
    keepers = [_main_keeper(root, home), *(_keeper(root, home, form) for form in _PROVIDER_OF_LOGIN)]
    return [secret for keeper in keepers for secret in keeper.reconcile()]


def _continue_with(model: str, state: Path) -> None:
    """Set a saved session's model, or it would keep that of its last turn. A link is the user's own database."""
    if state.is_file() and not state.is_symlink():
        # SQLite deletes any file that the last bytes of a journal name as its super-journal, and the agent wrote it.
        with state.with_name(f"{state.name}-journal").open("ab") as journal:
            journal.write(bytes(16))
        with opened(state, "the conversation's state", "rw") as database, database:
            database.execute("UPDATE sessions SET model = ? WHERE source = 'acp'", (model,))


def _main_keeper(root: Path, home: Path) -> LoginKeeper:
    return LoginKeeper(home, root / "logins.json", HERMES_LOGINS)


def _keeper(root: Path, home: Path, form: LoginForm) -> LoginKeeper:
    record = root / f"logins-{Path(form.file).name.strip('.')}"
    return LoginKeeper(home if form is _OWN_CLAUDE else root / _USER_HOME, record, form)


def _other_logins(
    profile: Profile, settings: Mapping[str, Any], variables: Mapping[str, str], stored: Mapping[str, Any]
) -> dict[LoginForm, Path]:
    """Find the files beside auth.json that hold a login which the profile's models use."""
    providers = providers_in(settings) | (
        {stored.get("active_provider")} if main_provider(settings) == "auto" else set()
    )
    places = {_QWEN: [Path.home() / _QWEN.file]} if "qwen-oauth" in providers else {}
    has_token = variables_named("ANTHROPIC_TOKEN|CLAUDE_CODE_OAUTH_TOKEN", variables)
    if "anthropic" in providers and (has_token or not variables.get("ANTHROPIC_API_KEY")):
        places[_OWN_CLAUDE] = [folder / _OWN_CLAUDE.file for folder in (profile.folder, profile.root)]
        is_removed = "claude_code" in str(section(stored, "suppressed_sources").get("anthropic"))
        if section(settings, "auth").get("adopt_external_logins", True) and not is_removed:
            folders = filter(None, (variables.get("CLAUDE_CONFIG_DIR"), "~/.claude"))
            places[_CLAUDE_CODE] = [Path(folder).expanduser() / CLAUDE_LOGIN.file for folder in folders]
    return {form: file for form, files in places.items() if (file := next(filter(_part_to_lend, files), None))}


def _part_to_lend(file: Path) -> dict[str, Any]:
    entries = _json_in(file)
    return {name: each for name, each in entries.items() if file.name != CLAUDE_LOGIN.file or name == CLAUDE_ENTRY}


def _json_in(file: Path) -> dict[str, Any]:
    """Read a JSON object. As in Hermes, a file that cannot be read counts as empty."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads(file.read_bytes()))
    return {}


def _pools(stored: Mapping[str, Any], settings: Mapping[str, Any]) -> list[Any]:
    """Return the stored keys of the providers in use, since a key may come with an address of its own."""
    return [section(stored, "credential_pool").get(name) for name in sorted(providers_in(settings))]


def _servers(keep: Keep, profile: Profile, variables: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    file = profile.folder / "config.yaml"
    servers = _filled_in(kept_servers(keep, section(profile.config(), "mcp_servers"), file), variables)
    for name, server in servers.items():
        if server.get("auth") == "oauth":
            raise InvalidInput(
                f"the kept MCP server `{name}` logs in through OAuth, which is not lent: "
                f"give it a token under `headers` in {file}, or take it out of `keep`"
            )
    # A server that may call the model would spend outside the task's budget.
    return {name: server | {"enabled": True, "sampling": {"enabled": False}} for name, server in servers.items()}


def _guidance(keep: Keep, profile: Profile, settings: Mapping[str, Any]) -> Loan:
    """Lend the kept instructions and the kept skills of `external_dirs`. The profile's own skills are all copied."""
    named = settings.get("external_dirs") or []
    external = [
        profile.folder / Path(str(each)).expanduser() for each in (named if isinstance(named, list) else [named])
    ]
    skills = kept_skills(keep, [profile.folder / "skills", *external]).values()
    outside = tuple(folder for folder in skills if not folder.is_relative_to(profile.folder.resolve()))
    return guidance_loan(keep, profile.folder, {}) | Loan(readable=outside)


def _filled_in(settings: Mapping[str, Any], variables: Mapping[str, str]) -> dict[str, Any]:
    """Expand each ${NAME} that has a value."""

    def fill(text: str) -> str:
        return re.sub(r"\$\{(?:env:)?([^}]+)\}", lambda found: variables.get(found[1].strip(), found[0]), text)

    return dict(with_text(settings, fill))


def main_provider(settings: Mapping[str, Any]) -> str:
    return _canonical(section(settings, "model").get("provider"))


def providers_in(settings: Mapping[str, Any]) -> set[str]:
    """Return every provider in use, with those of fallback, auxiliary and delegated models."""
    return {main_provider(settings), *map(_canonical, _values_of("provider", settings))}


def _canonical(provider: object) -> str:
    name = str(provider or "auto").strip().lower()
    return _PROVIDER_OF.get(name, name)


def _values_of(name: str, node: object) -> Iterator[object]:
    for key, each in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield from [each] if key == name else _values_of(name, each)


def providers_loan(settings: Mapping[str, Any], variables: Mapping[str, str], isolated: bool) -> Loan:
    loan = Loan()
    for name in sorted(providers_in(settings)):
        needs = _provider_loan(name, settings, variables, isolated)
        loan |= needs if name == main_provider(settings) else needs.as_optional()
    return loan


def _provider_loan(name: str, settings: Mapping[str, Any], variables: Mapping[str, str], isolated: bool) -> Loan:
    if name == "bedrock":
        return Loan(variables=variables_named(r"BEDROCK_\w+", variables)) | aws_loan(variables, None, isolated=isolated)
    if name == "vertex":
        loan = google_loan(variables, variables.get("VERTEX_CREDENTIALS_PATH"), isolated=isolated)
        own = variables_named("VERTEX_(PROJECT_ID|REGION)" if isolated else r"VERTEX_\w+", variables)
        # Hermes takes the file in GOOGLE_APPLICATION_CREDENTIALS for a service account's key, whatever it holds.
        return replace(loan, path_variables={"CLOUDSDK_CONFIG": "."} if loan.google else {}) | Loan(variables=own)
    is_moved = variables.get("LM_BASE_URL") or (
        name == main_provider(settings) and section(settings, "model").get("base_url")
    )
    return Loan(endpoints=endpoints_in({"url": _LM_STUDIO}) if name == "lmstudio" and not is_moved else ())


def lacks_copilot_token(settings: Mapping[str, Any], variables: Mapping[str, str], stored: Mapping[str, Any]) -> bool:
    """Whether Copilot has no token. Hermes would then ask `gh`, whose login opens all of the user's GitHub."""
    own = _values_of("access_token", section(stored, "credential_pool").get("copilot"))
    has_token = any(own) or variables_named("(COPILOT_GITHUB|GH|GITHUB)_TOKEN", variables)
    return main_provider(settings) == "copilot" and not has_token


def missing_login(settings: Mapping[str, Any], variables: Mapping[str, str], stored: Mapping[str, Any]) -> str | None:
    """Return what to do if the main model needs a login and has none. `stored` is the profile's auth.json."""
    name, model = main_provider(settings), section(settings, "model")
    logged_in = {
        each for part in ("providers", "credential_pool") for each, login in section(stored, part).items() if login
    }
    if name == "auto" and (logged_in - {*HERMES_LOGINS.withheld_providers} or model.get("base_url")):
        return None
    if name not in _KEYS or name in logged_in or variables_named(_KEYS[name], variables):
        return None
    if model.get("api_key") or any(variables.get(str(model.get(each))) for each in ("key_env", "api_key_env")):
        return None
    return f"Hermes has no login for {'any model' if name == 'auto' else f'`{name}`'}: run `hermes model`"
