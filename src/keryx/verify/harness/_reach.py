"""Following a check through make, npm and shell scripts to the files that it depends on."""

import json
import posixpath
import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from keryx.verify.harness import _shell
from keryx.verify.harness._kinds import is_named_like_a_check

Reader = Callable[[str], str]
"""The text of a file at the base; empty if there is none."""

_INTERPRETER = re.compile(
    r"(python|pypy)[\d.]*|(ba|z|da)?sh|node|tsx|ts-node|deno|ruby|perl|php|coverage|source|\.|\$.*"
)
_SHELLS = {"sh", "bash", "zsh", "dash", "source", "."}
_LOADING_OPTIONS = {
    "-c", "--config", "--config-file", "--rcfile", "-p", "-r", "--require", "--import", "--loader", "-f", "--file",
}  # fmt: skip
_TEST_RUNNER = re.compile(
    r"(\S+ (\S+ )*-m )?(pytest|py\.test|unittest|jest|vitest|mocha)( |$)|(go|cargo) test|"
    r"npm (run )?test$|node (\S+ )*--test( |$)"
)
_RUNS_NO_TESTS = {"--version", "-V", "--help", "-h", "--collect-only", "--co", "--no-run", "--listTests"}
_STOPS_EARLY = re.compile(
    r" (-[a-z]?x[a-z]?|--exitfirst|--maxfail|--bail|--?failfast)\b|^cargo test(?!.*--no-fail-fast)"
)
_LINTERS = {
    "ruff", "flake8", "pylint", "mypy", "pyright", "eslint", "tsc", "biome", "golangci-lint", "shellcheck", "black",
    "prettier",
}  # fmt: skip
_INSPECTORS = {
    "grep",
    "rg",
    "test",
    "[",
    "[[",
    "ls",
    "cat",
    "wc",
    "find",
    "head",
    "tail",
    "echo",
    "cd",
    "true",
    "false",
}
_JUDGES = re.compile(
    r"\bassert|\bexit[ (]+(?!0\b|\)|main\(\))|exitCode|unittest|pytest"
    r"|\b(?:raise|throw) (?!NotImplemented|SystemExit\(main)"
)
_MAX_DEPTH = 6


@dataclass
class Reach:
    deciders: set[str] = field(default_factory=set)
    """Scripts whose exit status counts, what they load, and what output is compared with."""
    named: set[str] = field(default_factory=set)
    """Every word that could be a path."""
    commands: list[str] = field(default_factory=list)
    """The programs reached, with their arguments."""

    def of_setup(self) -> "Reach":
        return Reach(deciders={path for path in self.deciders if path.endswith((".sh", ".bash"))})

    @property
    def programs(self) -> set[str]:
        return {re.sub(r"^\S+ -m ", "", command).split(" ")[0] for command in self.commands}

    @property
    def runs_tests(self) -> bool:
        return any(_TEST_RUNNER.match(each) and _RUNS_NO_TESTS.isdisjoint(each.split()) for each in self.commands)

    @property
    def stops_at_a_failure(self) -> bool:
        """Whether a failing test can keep other tests or commands from running."""
        work = [command for command in self.commands if command.split(" ")[0] not in {*_INSPECTORS, "set", "export"}]
        return len(work) > 1 or any(_STOPS_EARLY.search(command) for command in work)

    @property
    def imports_the_work(self) -> bool:
        """A script of the asker's, or a one-liner, runs in the same process as the code that it checks."""
        one_liner = any(re.match(r"(python|node)\S* (\S+ )?-[ce] ", command) for command in self.commands)
        return one_liner or any(path.endswith((".py", "js", ".ts")) and path in self.named for path in self.deciders)

    @property
    def lints(self) -> bool:
        return not _LINTERS.isdisjoint(self.programs) or any(each.startswith("cargo clippy") for each in self.commands)

    @property
    def only_reads(self) -> bool:
        """It runs none of the project's code, so test files are mere text to it."""
        return self.programs <= _LINTERS | _INSPECTORS


def reach_of(command: str, files: Container[str], read: Reader) -> Reach:
    follower = _Follower(files, read)
    follower.follow(command, "", 0)
    return follower.reach


def module_paths(name: str) -> Iterator[str]:
    """Where a module or an extensionless import could be."""
    yield name
    yield from (name + suffix for suffix in (".js", ".cjs", ".mjs", ".ts"))
    for root in ("", "src/"):
        stem = root + name.replace(".", "/")
        yield from (f"{stem}.py", f"{stem}/__init__.py", f"{stem}/__main__.py")


class _Follower:
    def __init__(self, files: Container[str], read: Reader) -> None:
        self.reach = Reach()
        self._files = files
        self._read = read
        self._followed: set[tuple[str, str]] = set()

    def follow(self, text: str, folder: str, depth: int) -> None:
        if depth > _MAX_DEPTH or (text, folder) in self._followed:
            return
        self._followed.add((text, folder))
        outer: list[str] = []
        for command in _shell.parse(text):
            if command.argv == _shell.ENTER:
                outer.append(folder)
                continue
            if command.argv == _shell.LEAVE:
                folder = outer.pop() if outer else folder
                continue
            program, arguments = posixpath.basename(command.argv[0]), command.argv[1:]
            words = [part for word in arguments for part in word.partition("::")[0].split("=")]
            self.reach.named.update(_resolve(folder, word) for word in words)
            self._note_loaded(program, words, folder)
            if program == "cd" and arguments:
                folder = folder if "$" in arguments[0] else _resolve(folder, arguments[0])
            elif not (inner := list(self._delegated(program, command, folder))):
                self.reach.commands.append(" ".join((program, *arguments)))
            else:
                for script, where in inner:
                    self.follow(script, where, depth + 1)

    def _note_loaded(self, program: str, words: list[str], folder: str) -> None:
        if program in ("diff", "cmp"):
            operands = [word for word in words if word == "-" or not word.startswith("-")]
            expected = [word for word in operands if re.search(r"expect|golden|baseline|want|ref", word.lower())]
            only_file = [word for word in operands if word != "-"] if "-" in operands else operands[-1:]
            self.reach.deciders.update(_resolve(folder, word) for word in expected or only_file)
        elif program not in _INSPECTORS - {"grep"}:
            options = {"-f", "--file"} if program == "grep" else _LOADING_OPTIONS
            loaded = [word for option, word in pairwise(words) if option in options]
            self.reach.deciders.update(_resolve(folder, path) for word in loaded for path in module_paths(word))

    def _delegated(self, program: str, command: _shell.Command, folder: str) -> Iterator[tuple[str, str]]:
        """The shell text that this command goes on to run, each with its folder."""
        arguments = command.argv[1:]
        if program in ("make", "$", "gmake"):
            yield from self._recipes(arguments, folder)
        elif program in ("npm", "yarn", "pnpm", "bun"):
            yield from self._package_scripts(arguments, folder)
        elif program in _SHELLS and "-c" in arguments[:-1]:
            yield arguments[arguments.index("-c") + 1], folder
        else:
            for script in self._scripts(program, command, folder):
                text = self._read(script)
                is_shell = program in _SHELLS or re.match(r"#!.*sh\b", text) is not None
                # A program that judges nothing is the thing under test. In a shell script, any line may judge.
                judges = bool(_JUDGES.search(text)) or (is_shell and (command.last or not command.saved))
                if is_named_like_a_check(script) or (text and judges and not command.produces):
                    self.reach.deciders.add(script)
                if text and is_shell and script in self.reach.deciders:
                    yield text, folder
                    # Scripts find their neighbours by $(dirname "$0"), which no parser can evaluate.
                    for name in re.findall(r"/([\w.-]+\.(?:sh|bash))\b", text):
                        self.reach.deciders.add(_resolve(posixpath.dirname(script), name))

    def _scripts(self, program: str, command: _shell.Command, folder: str) -> list[str]:
        if not _INTERPRETER.fullmatch(program):
            return [_resolve(folder, command.argv[0])] if "/" in command.argv[0] else []
        arguments = command.argv[1:]
        operands = [word for word in arguments if not word.startswith("-") and word != "run"]
        if "-m" in arguments and operands:
            return [path for each in module_paths(operands[0]) if (path := _resolve(folder, each)) in self._files]
        if {"-c", "-e"} & set(arguments) and program not in _SHELLS:
            words = re.findall(r"[\w./]+", " ".join(operands))
            paths = (_resolve(folder, path) for word in words for path in module_paths(word))
            return [path for path in paths if path in self._files and is_named_like_a_check(path)]
        return [_resolve(folder, word) for word in operands[:1]]

    def _recipes(self, arguments: tuple[str, ...], folder: str) -> Iterator[tuple[str, str]]:
        options = dict(pairwise(arguments))
        folder = _resolve(folder, options.get("-C", "."))
        names = [options["-f"]] if "-f" in options else ["GNUmakefile", "makefile", "Makefile"]
        text = next(filter(None, (self._read(_resolve(folder, name)) for name in names)), "").replace("\\\n", " ")
        variables = dict(re.findall(r"^(\w+) *[:?]?= *(.*)", text, re.MULTILINE)) | {"MAKE": "make"}
        text = re.sub(r"\$[({](\w+)[)}]", lambda use: variables.get(use[1], use[0]), text)
        found = re.findall(r"^(\w[^:=\n]*):(?!=)(.*)\n((?:\t.*\n?)*)", text, re.MULTILINE)
        rules = {target: (needs, recipe) for targets, needs, recipe in found for target in targets.split()}
        wanted = [word for word in arguments if word in rules] or list(rules)[:1]
        for target in wanted:  # grows as prerequisites are found
            needs, recipe = rules[target]
            wanted += [need for need in needs.split() if need in rules and need not in wanted]
            yield re.sub(r"^\t[@+-]*", "", recipe, flags=re.MULTILINE), folder

    def _package_scripts(self, arguments: tuple[str, ...], folder: str) -> Iterator[tuple[str, str]]:
        try:
            scripts = dict(json.loads(self._read(_resolve(folder, "package.json")))["scripts"])
        except (ValueError, LookupError, TypeError):
            return
        name = next((word for word in arguments if word in scripts), "test" if "t" in arguments else "")
        yield from ((str(scripts[each]), folder) for each in (f"pre{name}", name, f"post{name}") if each in scripts)


def _resolve(folder: str, word: str) -> str:
    word = re.sub(r"^\$\{?\w+\}?/|^<rootDir>/", "", word)
    return posixpath.normpath(posixpath.join(folder, word))
