"""The user's own Hermes, which Keryx reads: its profiles, and what it needs in order to start in a sandbox.

Hermes's install script puts a checkout, a Python and the libraries under the user's Hermes home, and the launcher
finds them through HERMES_HOME. A plain virtual environment needs only its own folders.
"""

import ast
import contextlib
import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from dotenv import dotenv_values

from keryx.core.errors import InvalidInput, Unavailable
from keryx.sandbox.launch import Mount
from keryx.sandbox.toolchains import program_mounts

# What a task takes over. Gateways, hooks, MCP servers, allow lists and other plugins stay behind.
_MODEL_SETTINGS = (
    "model", "providers", "custom_providers", "fallback_providers", "fallback_model", "credential_pool_strategies",
    "openrouter", "bedrock", "vertex", "auxiliary", "delegation", "moa", "model_catalog", "prompt_caching", "auth",
)  # fmt: skip
_BEHAVIOUR_SETTINGS = (
    "agent", "approvals", "security", "compression", "context", "memory", "skills", "personalities", "timezone",
    "network", "tool_output", "tool_loop_guardrails", "code_execution", "context_file_max_chars",
    "file_read_max_chars", "_config_version",
)  # fmt: skip
_MODEL_VARIABLE = re.compile(
    r"(OPENROUTER|OPENAI|ANTHROPIC|NOUS|CUSTOM|LM|GOOGLE|GEMINI|GLM|ZAI|Z_AI|KIMI|STEPFUN|ARCEE|ARCEEAI|GMI|MINIMAX|"
    r"DASHSCOPE|ALIBABA|DEEPSEEK|XAI|NVIDIA|OPENCODE|KILOCODE|XIAOMI|TOKENHUB|OLLAMA|AZURE_FOUNDRY|DEEPINFRA|FIREWORKS|"
    r"NOVITA|UPSTAGE)(_\w+)?_(API_KEY|BASE_URL)|ANTHROPIC_TOKEN|CLAUDE_CODE_OAUTH_TOKEN|COPILOT_\w+"
)
_WEB_VARIABLE = re.compile(r"(BRAVE_SEARCH|EXA|FIRECRAWL|PARALLEL|SEARXNG|TAVILY)_\w*(API_KEY|URL)")
# These open more than a model, so they go along only when the profile uses that provider.
_WIDER_VARIABLES = {"copilot": r"GH_TOKEN|GITHUB_TOKEN", "huggingface": r"HF_\w+", "bedrock": r"AWS_\w+|BEDROCK_\w+"}
_SECRET_NAME = re.compile(r"key$|token$|secret|password", re.IGNORECASE)
_CHECKOUT = re.compile(r"""sys\.path\.insert\(0, ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\)""")


@dataclass(frozen=True)
class Profile:
    folder: Path
    root: Path
    """The Hermes home that holds the profile. A profile may use its logins."""

    @classmethod
    def find(cls, hermes_home: Path, name: str | None) -> "Profile":
        """Choose a profile as Hermes does: the named one, else the one that HERMES_HOME is, else the active one."""
        is_profile = hermes_home.parent.name == "profiles"
        root = hermes_home.parents[1] if is_profile else hermes_home
        if name is None and is_profile:
            return cls(hermes_home, root)
        if name is None and (root / "active_profile").is_file():
            name = (root / "active_profile").read_text().strip()
        if not name or name == "default":
            return cls(root, root)
        if not (root / "profiles" / name).is_dir():
            raise InvalidInput(f"Hermes has no profile `{name}` in {root}; see `hermes profile list`")
        return cls(root / "profiles" / name, root)

    @classmethod
    def all_in(cls, hermes_home: Path) -> list["Profile"]:
        root = cls.find(hermes_home, "default").root
        return [cls(folder, root) for folder in (root, *sorted(root.glob("profiles/*"))) if folder.is_dir()]

    @property
    def name(self) -> str:
        return "default" if self.folder == self.root else self.folder.name

    def variables(self, *, interpolate: bool = True) -> dict[str, str]:
        try:
            values = dotenv_values(self.folder / ".env", interpolate=interpolate, encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InvalidInput(f"{self.folder / '.env'} is not UTF-8; save the file as UTF-8") from None
        return {name: value for name, value in values.items() if value}

    def config(self) -> dict[str, Any]:
        file = self.folder / "config.yaml"
        try:
            config = json.loads(_yaml_as_json(file.read_bytes())) if file.exists() else None
        except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a key
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InvalidInput(f"{file}: line {line}: {error.problem}") from None
        except yaml.YAMLError as error:
            raise InvalidInput(f"{file}: {' '.join(str(error).split())}") from None
        if not isinstance(config, dict | None):
            raise InvalidInput(f"{file}: expected keys and values at the top level")
        return config or {}

    def task_config(self) -> dict[str, Any]:
        return {key: value for key, value in self.config().items() if key in _MODEL_SETTINGS + _BEHAVIOUR_SETTINGS}

    def model_settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.config().items() if key in _MODEL_SETTINGS}

    def model_variables(self) -> dict[str, str]:
        """Return the credentials of model providers, from the profile's .env or the hub's environment."""
        settings = json.dumps(self.model_settings())
        named = {a or b for a, b in re.findall(r'\$\{(?:env:)?(\w+)\}|key_env": "(\w+)"', settings)}
        wider = [names for provider, names in _WIDER_VARIABLES.items() if f'"provider": "{provider}"' in settings]
        wanted = re.compile("|".join([_MODEL_VARIABLE.pattern, *wider]))
        available = {**os.environ, **self.variables()}
        return {name: value for name, value in available.items() if value and (name in named or wanted.fullmatch(name))}

    def web_variables(self) -> dict[str, str]:
        available = {**os.environ, **self.variables()}
        return {name: value for name, value in available.items() if value and _WEB_VARIABLE.fullmatch(name)}

    def skill(self, name: str) -> bytes:
        """Return a skill's SKILL.md, from the top of the skills folder or from a category."""
        for pattern in (f"skills/{name}/SKILL.md", f"skills/**/{name}/SKILL.md"):
            for file in sorted(self.folder.glob(pattern)):
                return file.read_bytes()
        raise InvalidInput(f"the Hermes profile has no skill `{name}`; see `hermes skills list`")

    def login_file(self) -> Path:
        own = self.folder / "auth.json"
        return own if own.exists() else self.root / "auth.json"

    def secrets(self) -> list[str]:
        variables, settings = self.variables() | self.web_variables(), {}
        with contextlib.suppress(InvalidInput):  # a broken config must not leave the other files' keys unmasked
            variables, settings = variables | self.model_variables(), self.config()
        logins = self.login_file().read_text(errors="replace") if self.login_file().exists() else ""
        fields = re.findall(r'"(\w+)": ?"([^"\\]+)"', json.dumps(settings) + logins)
        return [value for name, value in [*variables.items(), *fields] if value and _SECRET_NAME.search(name)]

    def stamp(self) -> str:
        """Return a text that changes when a home that was derived earlier is out of date."""
        files = [self.folder / name for name in ("config.yaml", ".env", "SOUL.md")] + [self.login_file()]
        files += [
            file
            for pattern in ("memories/*.md", "skills/*/SKILL.md", "skills/*/*/SKILL.md")
            for file in self.folder.glob(pattern)
        ]
        return str([(str(file), file.stat().st_mtime_ns) for file in files if file.exists()])


@lru_cache(maxsize=8)
def _yaml_as_json(content: bytes) -> str:
    """Convert YAML to JSON, with a cache: a full config takes tens of milliseconds, and each task asks often."""
    return json.dumps(yaml.safe_load(content), default=str)


@dataclass(frozen=True)
class _Runtime:
    python: Path
    checkout: Path
    tools: Path
    """The installer's store of programs, that Python among them."""

    def records(self) -> list[Path]:
        """Return the installer's records, each of which names the libraries of one checkout."""
        return sorted(self.tools.parent.glob("installs/*/facts.json"))


@dataclass(frozen=True)
class Installation:
    program: Path
    runtime: _Runtime | None
    """None unless Hermes's install script made it."""

    @classmethod
    def of(cls, program: Path, hermes_root: Path) -> "Installation":
        runtime = _runtime(program, hermes_root, program.stat().st_mtime_ns)
        if runtime and not runtime.python.exists():  # an update replaced its Python
            _runtime.cache_clear()
            runtime = _runtime(program, hermes_root, program.stat().st_mtime_ns)
        return cls(program, runtime)

    def stamp(self) -> str:
        """Return a text that changes when Hermes is updated."""
        files = [self.program, *(self.runtime.records() if self.runtime else ())]
        return str([(str(file), file.stat().st_mtime_ns) for file in files])

    def mounts(self, scratch: Path) -> list[Mount]:
        """Return mounts for all that Hermes reads, and for nothing else of the Hermes home that may hold it."""
        paths, covered = list(program_mounts(self.program)), []
        if runtime := self.runtime:
            paths += [runtime.checkout, runtime.tools, *program_mounts(runtime.python)]
            # Not an environment's parent: Hermes would write a lease there.
            paths += filter(None, map(_environment, runtime.records()))
            if (secrets := runtime.checkout / ".env").is_file():
                (empty := scratch / "empty").touch()
                covered = [Mount(empty, secrets)]
        return [*map(Mount.read, paths), *covered]

    def link_into(self, home: Path) -> None:
        """Let Hermes find its Python and its libraries from `home`. It locks the records, so those are copies."""
        if self.runtime is None:
            return
        if not os.path.lexists(home / "tools"):
            (home / "tools").symlink_to(self.runtime.tools)
        if not os.path.lexists(home / "installs"):
            for record in self.runtime.records():
                (folder := home / "installs" / record.parent.name).mkdir(parents=True)
                shutil.copy(record, folder)
                (folder / "environments").symlink_to(record.with_name("environments"))

    @property
    def env(self) -> dict[str, str]:
        """The variables that keep the launcher from updating Hermes first."""
        return {"HERMES_DISABLE_LAZY_INSTALLS": "1"} if self.runtime else {}


@lru_cache(maxsize=8)
def _runtime(program: Path, hermes_root: Path, _stamp: int) -> _Runtime | None:
    """Ask a launcher, which is a shell script, for the command that it stands for."""
    with program.open("rb") as file:
        if not re.match(rb"#!.*\b(ba)?sh\b(?!\n'''exec')", file.read(200)):  # uv begins some Python scripts so
            return None
    try:
        env = os.environ | {"HERMES_HOME": str(hermes_root)}
        argv = [str(program), "--print-runtime-command"]
        done = subprocess.run(argv, env=env, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except subprocess.TimeoutExpired:
        raise Unavailable(f"`{program} --print-runtime-command` did not end within a minute") from None
    with contextlib.suppress(ValueError, TypeError, StopIteration):  # a wrapper of the user's own
        python, *words = json.loads(done.stdout)
        if named := _CHECKOUT.search(" ".join(words)):
            tools = next(folder for folder in Path(python).parents if (folder / "facts.json").is_file())
            return _Runtime(Path(python), Path(ast.literal_eval(named[1])), tools)
    return None


def _environment(record: Path) -> Path | None:
    try:
        named = (
            json.loads(record.read_text(encoding="utf-8-sig")).get("packages", {}).get("venv", {}).get("environment")
        )
        return Path(named) if named else None
    except (ValueError, AttributeError, TypeError):
        raise Unavailable(f"Hermes's record {record} cannot be read; run `hermes pm repair`") from None
