"""Tells what an agent's commands, files and scripts are for, from their names and text."""

import ast
import re
import sys
import warnings
from functools import lru_cache

from keryx.shell.programs import Role, basename, known
from keryx.shell.syntax import innermost_commands


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TASK_ROLES: tuple[tuple[Role, re.Pattern[str]], ...] = (
    ("test", re.compile(r"(?:tests?|t|nextest|spec|verify)(?:[:_-].*)?")),
    ("lint", re.compile(r"lint.*|clippy|vet|fmt|format|type-?check")),
    ("build", re.compile(r"build.*|compile|package|check|assemble")),
    ("chore", re.compile(r"install|i|ci|add|get|mod|update|clean|init|ls|list")),
)
_GIT_READS = words("status diff log show branch remote rev-parse ls-files blame grep reflog")
_TEST_NAME = re.compile(r"(?:^|[/_.-])(?:(?:run)?tests?|spec|conftest)(?:$|[/_.\d-])", re.IGNORECASE)
_HELPER_NAME = re.compile(
    r"(?:^|[_.-])(?:verif|validat(?:e|ion)|check|repro|debug|demo|example|summary|scratch|te?mp(?![a-z]))",
    re.IGNORECASE,
)
SOURCE_SUFFIXES = words(
    "py pyx js mjs cjs jsx ts tsx c h cc cpp hpp cu rs go java kt scala cs swift rb php pl lua r jl sh bash zsh "
    "f f90 hs ml v lean ex exs clj scm sql vue svelte cbl s asm stan exp vim"
)
CONFIG_SUFFIXES = words("toml yaml yml ini cfg conf mk cmake gradle service")
_cached = lru_cache(maxsize=32)  # A log runs the same script again and again.

_MAX_CHARACTERS = 100_000
_LOADERS = words("subprocess importlib runpy urllib http requests httpx socket ctypes imp")
_LOADING_CALL = re.compile(r"\b(?:exec|system|popen|terminal|__import__|pytest\.main|discover)\(")
_REWRITES = re.compile(r"\.replace\(|\.sub\(|\.readlines\(|\.splitlines\(")
_WRITES = re.compile(r"""\.write_text\(|\bwrite_file\(|\bopen\([^()\n]{1,200}, ?['"]w""")
_PATCH_CALL = re.compile(r"^[\w =]{0,40}\bpatch\(", re.MULTILINE)
_QUOTED_PATH = re.compile(r"""['"]([\w./-]{1,200}\.\w{1,5})['"]""")
_IMPORT = re.compile(r"(?:^|;) {0,80}(?:from ([\w.]{1,200}) import|import ([\w., ]{1,200}))", re.MULTILINE)
_WRITTEN_PATH = re.compile(
    r"""open\(\s?['"]([^'"\n]{1,200})['"],\s?['"][wa]|Path\(['"]([^'"\n]{1,200})['"]\)\.write_"""
)


def suffix(path: str) -> str:
    stem, _, ending = basename(path).rpartition(".")
    return ending.lower() if stem else ""


def is_test_file(path: str) -> bool:
    return _TEST_NAME.search(basename(path)) is not None or bool({"tests", "__tests__"} & set(path.split("/")))


def is_helper_script(path: str) -> bool:
    """Whether the name is that of a script written to check or to show the work, not to be the work."""
    return is_test_file(path) or _HELPER_NAME.search(basename(path)) is not None


def script_of(argv: list[str]) -> str:
    """Return the file that a command runs, if it names one."""
    if not known(argv[0]).interprets:
        return argv[0] if "/" in argv[0] and "/bin/" not in argv[0] else ""
    arguments = argv[2:] if argv[1:2] == ["run"] else argv[1:]
    first = next((word for word in arguments if word in ("-c", "-e", "-") or not word.startswith("-")), "-")
    return "" if first.startswith("-") else first


def role_of(argv: list[str]) -> Role:
    program, arguments = basename(argv[0]), argv[1:]
    facts = known(program)
    if facts.role == "read" or not re.match(r"\$?\{?\w", program) or arguments in (["--version"], ["-V"], ["-version"]):
        return "read"
    if program == "git":
        return "read" if _GIT_READS.intersection(arguments[:3]) else "chore"
    if facts.role == "test" or (program == "node" and "--test" in arguments):
        return "read" if {"--collect-only", "--co", "--help"}.intersection(arguments) else "test"
    if facts.tasks:
        if facts.tasks == "Makefile" and "check" in arguments:
            return "test"
        for role, task in _TASK_ROLES:
            if any(map(task.fullmatch, arguments[:4])):
                return role
    script = basename(script_of(argv))
    if script in ("setup.py", "manage.py"):
        return "test" if "test" in arguments else "build" if script == "setup.py" else "program"
    if facts.role != "program":
        return facts.role
    return "test" if _TEST_NAME.search(script) else "program"


@_cached
def only_prints(script: str, in_shell: bool) -> bool:
    """Whether the script only prints fixed text, and so proves nothing."""
    if not script.strip() or len(script) > _MAX_CHARACTERS:
        return False
    if in_shell:
        return all(role_of(command.argv) == "read" for command in innermost_commands(script) if command.argv) and (
            "[" not in script and "grep" not in script and "test " not in script
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(script)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    harmless = {"print", *(node.name for node in nodes if isinstance(node, ast.FunctionDef))}
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return (
        bool(called)
        and all(isinstance(function, ast.Name) and function.id in harmless for function in called)
        and not any(isinstance(node, ast.Assert | ast.Return) for node in nodes)
        and _imports(script) <= sys.stdlib_module_names
    )


@_cached
def stands_alone(script: str, project_names: frozenset[str]) -> bool:
    """Whether a Python script calls none of the project's code, and so tests at most a copy of it."""
    calls = set(re.findall(r"\b(\w{1,80})\(", script))
    if calls <= {"print"} and ("__version__" in script or "__file__" in script):
        return True
    imported = _imports(script)
    return not (imported & project_names or imported & _LOADERS or _LOADING_CALL.search(script))


@_cached
def code_patched_by(script: str) -> list[str]:
    """Return the source files that the script rewrites, if it is an editor and not a check."""
    script = script[:_MAX_CHARACTERS]
    uses_tool = "hermes_tools" in script and _PATCH_CALL.search(script)
    if not (uses_tool or (_REWRITES.search(script) and _WRITES.search(script))):
        return []
    return [path for path in dict.fromkeys(_QUOTED_PATH.findall(script)) if suffix(path) in SOURCE_SUFFIXES]


def files_written_by(script: str) -> list[str]:
    return [opened or path for opened, path in _WRITTEN_PATH.findall(script[:_MAX_CHARACTERS])]


def _imports(script: str) -> set[str]:
    names = (name for source, listed in _IMPORT.findall(script) for name in (source or listed).split(","))
    return {name.strip().partition(" ")[0].partition(".")[0] for name in names}
