"""What a script that the agent wrote can show, judged from its text."""

import ast
import re
import sys
import warnings
from functools import lru_cache

from keryx.shell.syntax import innermost_commands
from keryx.verify.claims.programs import SOURCE_SUFFIXES, role_of, suffix, words

_remembered = lru_cache(maxsize=32)  # A log runs the same script again and again.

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


@_remembered
def only_prints(script: str, in_shell: bool) -> bool:
    """Whether the script prints fixed text and does nothing else, so that it would say the same in "
    "any case."""
    if not script.strip() or len(script) > _MAX_CHARACTERS:
        return False
    if in_shell:
        return all(role_of(command.argv) == "look" for command in innermost_commands(script) if command.argv) and (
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


@_remembered
def stands_alone(script: str, project_names: frozenset[str]) -> bool:
    """Whether a Python script calls none of the project's code, and so tests at most a copy of it."""
    calls = set(re.findall(r"\b(\w{1,80})\(", script))
    if calls <= {"print"} and ("__version__" in script or "__file__" in script):
        return True
    imported = _imports(script)
    return not (imported & project_names or imported & _LOADERS or _LOADING_CALL.search(script))


@_remembered
def code_patched_by(script: str) -> list[str]:
    """The source files that a script rewrites, where the script is an editor and not a check."""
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
