"""The user's own MCP servers, skills and instructions that a runner's `keep` names."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from keryx.logins._loan import Loan
from keryx.logins._settings import endpoints_in, secrets_in
from keryx.model.errors import InvalidInput
from keryx.model.runner_config import Keep

_MAX_TEXT_BYTES = 64 << 10
_MANIFESTS = ("package.json", "pyproject.toml", "requirements.txt", "deno.json")
_FRONT_MATTER = re.compile(r"---\r?\n(.*?)\n---", re.DOTALL)
_SKILLS = "The user has these skills. When one fits the task, read its file first, and follow it."


def kept_servers(keep: Keep, servers: Mapping[str, Any], where: object) -> dict[str, dict[str, Any]]:
    """Those of `servers` that are named. `where` is the file that they come from."""
    if own := next((name for name in keep.mcp_servers if name.lower().startswith("keryx")), None):
        raise InvalidInput(f"`keep` cannot name the MCP server `{own}`: a task gets Keryx's tools from the hub alone")
    usable = [name for name, each in servers.items() if isinstance(each, dict) and not name.lower().startswith("keryx")]
    _require(keep.mcp_servers, usable, "MCP server", where)
    return {name: dict(servers[name]) for name in keep.mcp_servers}


def server_loan(servers: Mapping[str, Mapping[str, Any]]) -> Loan:
    """What the servers need in order to start, or to be reached. Their variables are already filled in."""
    loan = Loan(secrets=tuple(secrets_in(list(servers.values()))))
    for server in servers.values():
        command, arguments = server.get("command") or [], server.get("args") or []
        words = [str(word) for each in (command, arguments) for word in (each if isinstance(each, list) else [each])]
        paths = [Path(word) for word in (*words[1:], str(server.get("cwd"))) if word.startswith("/")]
        loan |= Loan(
            programs=tuple(words[:1]),
            readable=tuple(filter(None, map(_code_at, paths))),
            endpoints=endpoints_in([dict(server), {"url": words}]),
        )
    return loan


def _code_at(path: Path) -> Path | None:
    """The package that a server's argument lies in, or else the one file. A folder of data is not lent."""
    if not os.path.exists(path):  # noqa: PTH110 (never raises)
        return None
    if installed := [each for each in path.parents if each.name == "node_modules"]:
        return installed[-1]
    for folder in (path,) if path.is_dir() else path.parents[:3]:
        if not Path.home().is_relative_to(folder) and any((folder / name).is_file() for name in _MANIFESTS):
            return folder
    return path if path.is_file() else None


def kept_skills(keep: Keep, folders: Sequence[Path]) -> dict[str, Path]:
    """The folder of each named skill. Of two with one name, the first is taken."""
    found: dict[str, Path] = {}
    for folder in folders if keep.skills else ():
        for file in (file for depth in (1, 2, 3) for file in sorted(folder.glob("*/" * depth + "SKILL.md"))):
            found.setdefault(file.parent.name, file.parent.resolve())
    _require(keep.skills, found, "skill", " or ".join(map(str, folders)))
    return {name: found[name] for name in keep.skills}


def guidance_loan(keep: Keep, home: Path, skills: Mapping[str, Path]) -> Loan:
    """The text of the named instructions, and a list of `skills`.

    Skills are listed, not installed: an agent's own loader would also obey their hooks and permissions.
    """
    files = [home / Path(name).expanduser() for name in keep.instructions]
    if absent := [name for name, file in zip(keep.instructions, files, strict=True) if not file.is_file()]:
        present = [str(file.relative_to(home)) for each in ("*.md", "rules/*.md") for file in home.glob(each)]
        _require(absent, set(present) - set(absent), "instruction file", home)
    parts = [_text(file) for file in files]
    if listed := [f"- {name} ({folder}/SKILL.md): {_description(folder)}" for name, folder in skills.items()]:
        parts.append("\n".join([_SKILLS, *listed]))
    if len((text := "\n\n".join(parts)).encode()) > _MAX_TEXT_BYTES:
        raise InvalidInput(f"the instructions that `keep` names pass the limit of {_MAX_TEXT_BYTES >> 10} KiB")
    return Loan(instructions=text, readable=tuple(skills.values()))


def _require(named: Iterable[str], present: Collection[str], kind: str, where: object) -> None:
    for name in named:
        if name not in present:
            there = f"these are: {', '.join(sorted(present))}" if present else "there are none"
            raise InvalidInput(f"`keep` names the {kind} `{name}`, which is not in {where}; {there}")


def _text(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            text = stream.read(_MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{file}: {error.strerror}") from None
    if "\0" in text:
        raise InvalidInput(f"{file} is not UTF-8; save the file as UTF-8")
    return text.strip()


def _description(skill: Path) -> str:
    front = found[1] if (found := _FRONT_MATTER.match(_text(skill / "SKILL.md"))) else ""
    try:
        description = dict(yaml.safe_load(front)).get("description") or ""
    except (yaml.YAMLError, TypeError, ValueError):  # agents put up with an unquoted colon
        description = "".join(re.findall(r"^description:(.*)", front, re.MULTILINE))
    return " ".join(str(description).split())[:1_024]
