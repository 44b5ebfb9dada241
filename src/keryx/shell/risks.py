"""The rules that say which of an agent's tool calls need an approval."""

import ast
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePath
from typing import Literal

from keryx.shell.effects import (
    changed_paths,
    is_read_only,
    local_effects,
    outward_effects,
    outward_effects_of_code,
    stops_processes,
)

Place = Literal["copy", "folder", "host"]
"""In the sandbox on a copy, in the sandbox on the user's own files, or with no sandbox."""
_MAX_CHARACTERS = 100_000
_ON_THE_HOST = "runs outside the sandbox"
_GUARDED_PART = re.compile(
    r"\.git|\.ssh|\.env(\.(?!example|sample|template).+)?|id_(rsa|ecdsa|ed25519)|\.(npmrc|pypirc|netrc)"
    r"|\.(bashrc|zshrc|(bash_|z)?profile)|\.claude|\.codex|\.opencode|opencode\.jsonc?|\.mcp\.json",
    re.IGNORECASE,
)
_HERMES_SETTINGS = re.compile(r"/\.hermes/(profiles/[^/]+/)?(config\.yaml|plugins)(/|$)")
_DEVICE = re.compile(r"/dev/(null|std(out|err)|tty|fd/\d+)")
_TEMPORARY = re.compile(r"(/private)?(/var)?/tmp/.+")
_HARMLESS_MODULES = {
    "hermes_tools", "json", "re", "math", "csv", "datetime", "time", "collections", "itertools", "functools", "string",
    "textwrap", "statistics", "decimal", "fractions", "random", "hashlib", "base64", "difflib", "pprint", "typing",
    "dataclasses", "enum", "heapq", "bisect", "copy", "io", "glob", "fnmatch", "shlex", "ast", "tomllib", "uuid",
    "unicodedata", "os", "pathlib", "sys",
}  # fmt: skip
_DANGEROUS_NAME = re.compile(
    r"system|popen|exec\w{0,4}|(posix_)?spawn\w*|fork\w*|kill\w*|remove(dirs)?|unlink|rmdir|rmtree|f?truncate|"
    r"[fl]?ch(mod|own)|modules|eval|getattr|globals|locals|vars|breakpoint|\*|__(?!(name|main|file|init)__)\w+__"
)


@dataclass(frozen=True)
class CallRisk:
    """Why a tool call needs an approval."""

    why: str
    """What the call does, as a phrase that follows "it"."""
    is_routine: bool = False
    """It can harm only a sandboxed copy, so it needs no approval unless the policy says so."""

    def parameters(self) -> dict[str, str]:
        """Return the parameters that describe this risk in a proposed action."""
        return {"risk": self.why, **({"scope": "copy"} if self.is_routine else {})}


@dataclass(frozen=True)
class Rules:
    workspace: Path
    """The workspace's path as the agent sees it."""
    place: Place
    writable: bool = True
    holds_all_on_host: bool = True
    """With no sandbox, hold every command that is not read-only. If False, only those that leave the workspace."""
    host_ports: frozenset[int] | None = None
    """The ports of the agent's loopback that lead to the host's. None if its loopback is the host's own."""
    also_in: Path | None = None
    """A second folder that counts as the workspace."""

    def of_command(self, command: str, workdir: Callable[[], str] = str) -> CallRisk | None:
        """Return a command's risk. `workdir` gives its folder, and is called only if that matters."""
        if len(command) > _MAX_CHARACTERS:
            return CallRisk("is too long to judge")
        local = chain(
            local_effects(command),
            self._guarded(changed_paths(command)),
            self._on_host(command, workdir) if self.place == "host" else (),
        )
        return self._first(outward_effects(command, self._is_own_port), local)

    def of_script(self, code: str) -> CallRisk | None:
        """Return the risk of Python code that the agent runs as a tool."""
        if len(code) > _MAX_CHARACTERS:
            return CallRisk("is too long to judge")
        return self._first(outward_effects_of_code(code, self._is_own_port), _dangerous_uses(code))

    def of_edit(self, paths: Iterable[str]) -> CallRisk | None:
        paths = tuple(paths)
        leaves = self.place == "host" and not all(self.writable and self._is_in_workspace(each) for each in paths)
        return self._first((), ["writes outside the sandbox"] if leaves else self._guarded(paths))

    def of_fetch(self) -> CallRisk | None:
        return CallRisk(_ON_THE_HOST) if self.place == "host" and self.holds_all_on_host else None

    def of_unknown_tool(self) -> CallRisk:
        return CallRisk("uses a tool that Keryx cannot judge")

    def _first(self, outward: Iterable[str], local: Iterable[str]) -> CallRisk | None:
        risks = chain(map(CallRisk, outward), (CallRisk(why, is_routine=self.place == "copy") for why in local))
        return next(risks, None)

    def _on_host(self, command: str, workdir: Callable[[], str]) -> Iterator[str]:
        if is_read_only(command):
            return
        if self.holds_all_on_host or not self.writable:
            yield _ON_THE_HOST
        if stops_processes(command):
            yield "stops other processes"
        named = changed_paths(command)
        paths = [each if each.startswith(("/", "~", "$")) else str(PurePath(workdir(), each)) for each in named]
        yield from self._guarded(paths)
        if not all(map(self._is_in_workspace, paths)):
            yield "changes a file outside its workspace"

    def _guarded(self, names: Iterable[str]) -> Iterator[str]:
        root = self.workspace.resolve() if self.place == "host" else self.workspace
        for path in map(self._located, names):
            parts = (path.relative_to(root) if path.is_relative_to(root) else path).parts
            if any(map(_GUARDED_PART.fullmatch, parts)) or _HERMES_SETTINGS.search(str(path)):
                yield "writes a key, or git's, a shell's or an agent's settings"

    def _is_in_workspace(self, name: str) -> bool:
        path, folders = self._located(name), (self.workspace, self.also_in)
        is_inside = any(each and each != Path("/") and path.is_relative_to(each.resolve()) for each in folders)
        is_scratch = not self.holds_all_on_host and (_DEVICE.fullmatch(name) or _TEMPORARY.fullmatch(str(path)))
        return "$" not in str(path) and bool(is_inside or is_scratch)

    def _located(self, name: str) -> PurePath:
        """Return the absolute path. On the host, follow links, since they may lead out of the workspace."""
        expanded = os.path.expanduser(re.sub(r"^\$(HOME\b|\{HOME\})", "~", name.replace("\0", "")))  # noqa: PTH111
        return PurePath((os.path.realpath if self.place == "host" else os.path.normpath)(self.workspace / expanded))

    def _is_own_port(self, port: int) -> bool:
        return self.host_ports is not None and port not in self.host_ports


def _dangerous_uses(code: str) -> Iterator[str]:
    """Yield each import or name by which the script could start, delete or hide something."""
    if (nodes := _nodes(code)) is None:  # the Python that runs it may be newer, and able to read it
        yield "cannot be read as Python"
    for node in nodes or ():
        modules = [each.name for each in node.names] if isinstance(node, ast.Import) else []
        names = [node.attr] if isinstance(node, ast.Attribute) else [node.id] if isinstance(node, ast.Name) else []
        if isinstance(node, ast.ImportFrom):
            modules, names = [node.module or "."], [each.name for each in node.names]
        yield from (f"imports {each}" for each in modules if each.partition(".")[0] not in _HARMLESS_MODULES)
        yield from (f"uses {each}" for each in names if _DANGEROUS_NAME.fullmatch(each))


def terminal_commands(code: str) -> Iterator[str]:
    """Yield the literal commands that a script passes to `terminal(...)` without a `workdir`."""
    for node in _nodes(code) or ():
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "terminal":
            given = {each.arg: each.value for each in node.keywords}
            command = node.args[0] if node.args else given.get("command")
            if isinstance(command, ast.Constant) and isinstance(command.value, str) and "workdir" not in given:
                yield command.value


def _nodes(code: str) -> list[ast.AST] | None:
    try:
        return list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError):
        return None
