"""What a Python script does that may need a yes, for an agent that runs scripts as a tool."""

import ast
import re
from collections.abc import Iterator

_HARMLESS_MODULES = {
    "hermes_tools", "json", "re", "math", "csv", "datetime", "time", "collections", "itertools", "functools", "string",
    "textwrap", "statistics", "decimal", "fractions", "random", "hashlib", "base64", "difflib", "pprint", "typing",
    "dataclasses", "enum", "heapq", "bisect", "copy", "io", "glob", "fnmatch", "shlex", "ast", "tomllib", "uuid",
    "unicodedata", "os", "pathlib", "sys",
}  # fmt: skip
_POWERFUL_NAME = re.compile(
    r"system|popen|exec\w{0,4}|(posix_)?spawn\w*|fork\w*|kill\w*|remove(dirs)?|unlink|rmdir|rmtree|f?truncate|"
    r"[fl]?ch(mod|own)|modules|eval|getattr|globals|locals|vars|breakpoint|\*|__(?!(name|main|file|init)__)\w+__"
)


def powers_of(code: str) -> Iterator[str]:
    """How the script could start, delete or hide something."""
    if (nodes := _nodes(code)) is None:  # the Python that runs it may be newer, and able to read it
        yield "cannot be read as Python"
    for node in nodes or ():
        modules = [each.name for each in node.names] if isinstance(node, ast.Import) else []
        names = [node.attr] if isinstance(node, ast.Attribute) else [node.id] if isinstance(node, ast.Name) else []
        if isinstance(node, ast.ImportFrom):
            modules, names = [node.module or "."], [each.name for each in node.names]
        yield from (f"imports {each}" for each in modules if each.partition(".")[0] not in _HARMLESS_MODULES)
        yield from (f"uses {each}" for each in names if _POWERFUL_NAME.fullmatch(each))


def terminal_commands(code: str) -> Iterator[str]:
    """The commands that a script spells out in `terminal("...")`, to run in the shell's own folder."""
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
