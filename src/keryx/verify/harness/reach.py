"""Following a check through make, npm and shell scripts to the programs and files that it uses."""

import json
import posixpath
import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from keryx.verify.harness.kinds import is_named_like_a_check, is_named_like_expected_values
from keryx.verify.harness.shell import ENTER, LEAVE, Command, parse, with_variables_filled

Reader = Callable[[str], str]
"""The text of a file at the base; empty if there is none."""

_LINTERS = {
    "ruff", "flake8", "pylint", "mypy", "pyright", "black", "isort", "pycodestyle", "pyflakes", "eslint", "biome", "xo",
    "standard", "prettier", "tsd", "oxlint", "jshint", "golangci-lint", "staticcheck", "gofmt", "shellcheck",
    "yamllint", "xmllint", "markdownlint", "hadolint",
}  # fmt: skip
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*|(ba|z|da)?sh|node|tsx|ts-node|deno|ruby|perl|php|coverage|source|\.")
_SHELLS = {"sh", "bash", "zsh", "dash", "source", "."}
_LAUNCHERS = {"make", "gmake", "npm", "yarn", "pnpm", "bun"}
_RUNNERS = {"pytest", "py.test", "jest", "vitest", "mocha", "go", "cargo"}
_SCRIPT = re.compile(r"\.(py|[cm]?[jt]s|rb|pl|php|(ba|z)?sh)$")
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
_COMPARERS = {"diff", "cmp"}
_EXAMINERS = {"grep", "rg", "test", "[", "[[", "jq", "yq"}
_READERS = {"ls", "cat", "wc", "find", "head", "tail"}
_INSPECTORS = _EXAMINERS | _READERS | {"echo", "cd", "true", "false"}
_MAX_DEPTH = 6


@dataclass
class Reach:
    deciders: set[str] = field(default_factory=set)
    """Shell scripts whose exit status counts, what programs are told to load, and what output is compared with."""
    run: set[str] = field(default_factory=set)
    """Other scripts and programs of the project that it starts."""
    subjects: set[str] = field(default_factory=set)
    """Files, folders and globs that it examines."""
    named: set[str] = field(default_factory=set)
    """Every word that could be a path."""
    commands: list[str] = field(default_factory=list)
    """The programs reached, with their arguments."""
    text: str = ""
    """All the shell text that was followed."""
    is_keryxs_own: bool = False
    """Keryx or a plugin does the checking, so no file of the project decides what passes."""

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
        return one_liner or any(path.endswith((".py", "js", ".ts")) for path in self.run)

    @property
    def linters(self) -> frozenset[str]:
        return frozenset(_LINTERS.intersection(re.findall(r"[\w-]+", self.text)))

    @property
    def lints(self) -> bool:
        return bool(self.programs & {*_LINTERS, "tsc"}) or any(
            each.startswith("cargo clippy") for each in self.commands
        )

    @property
    def only_reads(self) -> bool:
        """It runs none of the project's code, so test files are mere text to it."""
        return not self.is_keryxs_own and self.programs <= {*_LINTERS, "tsc", *_INSPECTORS, *_COMPARERS}

    @property
    def takes_no_settings(self) -> bool:
        """No file of the project can steer it, beyond its deciders."""
        return self.is_keryxs_own or self.programs <= _INSPECTORS


def reach_of(command: str, files: Container[str], read: Reader) -> Reach:
    follower = _Follower(files, read)
    follower.follow(command, _Place())
    return follower.reach


def module_paths(name: str) -> Iterator[str]:
    """Where a module or an extensionless import could be."""
    yield name
    yield from (name + suffix for suffix in (".js", ".cjs", ".mjs", ".ts"))
    for root in ("", "src/"):
        stem = root + name.replace(".", "/")
        yield from (f"{stem}.py", f"{stem}/__init__.py", f"{stem}/__main__.py")


def is_shell(path: str, text: str) -> bool:
    return path.endswith((".sh", ".bash", ".zsh")) or re.match(r"#!.*\b(ba|z|da)?sh\b", text) is not None


@dataclass(frozen=True)
class _Place:
    """Where a piece of shell text runs."""

    folder: str = ""
    script: str = ""
    """The file that holds it, if that is a shell script."""
    depth: int = 0

    def below(self, folder: str | None = None, script: str | None = None) -> "_Place":
        return _Place(self.folder if folder is None else folder, script or self.script, self.depth + 1)


class _Follower:
    def __init__(self, files: Container[str], read: Reader) -> None:
        self.reach = Reach()
        self._files = files
        self._read = read
        self._followed: set[tuple[str, str]] = set()

    def follow(self, text: str, place: _Place) -> None:
        if place.depth > _MAX_DEPTH or (text, place.folder) in self._followed:
            return
        self._followed.add((text, place.folder))
        self.reach.text += f"{text}\n"
        commands, outer = parse(with_variables_filled(text)), list[_Place]()
        compares = any(word in _EXAMINERS | _COMPARERS for command in commands for word in command.argv)
        for command in commands:
            if command.argv == ENTER:
                outer.append(place)
            elif command.argv == LEAVE:
                place = outer.pop() if outer else place
            elif command.argv[0] == "cd" and command.argv[1:] and "$" not in command.argv[1]:
                place = _Place(_resolve(place.folder, command.argv[1]), place.script, place.depth)
            else:
                is_judged = compares and (command.produces or (command.saved and not command.last))
                self._take(self._unwrapped(command.argv, place), place, command, output_is_judged=is_judged)

    def _unwrapped(self, argv: tuple[str, ...], place: _Place) -> tuple[str, ...]:
        """From the first word that is a known program or a script. So no wrapper has to be known by name."""
        known = _INSPECTORS | _COMPARERS | _LAUNCHERS | _RUNNERS | _LINTERS | {"tsc", "install"}
        for position, word in enumerate(argv):
            name = posixpath.basename(word)
            if position and name in _INSPECTORS | {".", "source"}:
                continue  # as in `dotnet test` and `docker build .`
            if name in known or _INTERPRETER.fullmatch(name) or self._script(word, place):
                return argv if name == "install" else argv[position:]
        return argv

    def _script(self, word: str, place: _Place) -> str | None:
        """The path of the script that this word names, whether or not the base has it."""
        beside = _resolve(posixpath.dirname(place.script), re.sub(r"^.*[-$)}]/|^/", "", word))
        for path in (_resolve(place.folder, word), beside):
            if path in self._files and (_SCRIPT.search(path) or self._read(path).startswith("#!")):
                return path
        is_path = word.startswith("./") or _SCRIPT.search(word)
        return _resolve(place.folder, word) if is_path and re.fullmatch(r"[\w./${}-]+\w", word) else None

    def _take(self, argv: tuple[str, ...], place: _Place, command: Command, *, output_is_judged: bool) -> None:
        program, arguments = posixpath.basename(argv[0]), argv[1:]
        words = [part for word in arguments for part in word.partition("::")[0].split("=")]
        self.reach.named.update(_resolve(place.folder, word) for word in words)
        self._note_files(program, words, place.folder, is_piped=command.produces)
        inner = list(self._delegated(program, arguments, place))
        for script, given in self._scripts(argv, place):
            text = self._read(script)
            if not (program in _SHELLS or is_shell(script, text)):
                (self.reach.subjects if output_is_judged else self.reach.run).add(script)
            # A test script exercises the product by sourcing it or giving it arguments.
            elif is_named_like_a_check(script) or not (
                output_is_judged or (place.script and (given or program in ("source", ".")))
            ):
                self.reach.deciders.add(script)
                inner += [(text, place.below(script=script))] * bool(text)
        if not inner:
            self.reach.commands.append(" ".join((program, *arguments)))
        for text, where in inner:
            self.follow(text, where)

    def _note_files(self, program: str, words: list[str], folder: str, *, is_piped: bool) -> None:
        operands = [_resolve(folder, word) for word in words if not word.startswith("-")]
        if program in _COMPARERS:
            self.reach.subjects.update(outputs := self._outputs_among(operands))
            self.reach.deciders.update(set(operands) - outputs)
            return
        if program not in _INSPECTORS - {"grep"}:
            options = {"-f", "--file"} if program == "grep" else _LOADING_OPTIONS
            loaded = [word for option, word in pairwise(words) if option in options]
            self.reach.deciders.update(_resolve(folder, path) for word in loaded for path in module_paths(word))
        if program in _INSPECTORS:
            self.reach.deciders.update(filter(is_named_like_expected_values, operands if is_piped else ()))
        if program in _EXAMINERS | _LINTERS and not is_piped:
            self.reach.subjects.update(operands)

    def _outputs_among(self, compared: list[str]) -> set[str]:
        """The side of a comparison that is the work: the other is in the base, and it is new or not so named."""
        return {
            path
            for path, other in zip(compared[-2:], compared[:-3:-1], strict=True)
            if path != other and other in self._files and not is_named_like_expected_values(path)
            if path not in self._files or is_named_like_expected_values(other)
        }

    def _delegated(self, program: str, arguments: tuple[str, ...], place: _Place) -> Iterator[tuple[str, _Place]]:
        """The shell text that this command goes on to run."""
        if program in ("make", "$", "gmake"):
            yield from self._recipes(arguments, place)
        elif program in _LAUNCHERS:
            yield from ((script, place.below()) for script in self._package_scripts(arguments, place.folder))
        elif program in _SHELLS:
            yield from ((word, place.below()) for flag, word in pairwise(arguments) if re.fullmatch(r"-\w*c", flag))
        elif not (program in _INSPECTORS | _RUNNERS | _LINTERS or _INTERPRETER.fullmatch(program)):
            yield from ((word, place.below()) for word in arguments if " " in word and not self._script(program, place))

    def _scripts(self, argv: tuple[str, ...], place: _Place) -> list[tuple[str, bool]]:
        """The project's scripts that it runs, each with whether it gets arguments."""
        program, arguments = posixpath.basename(argv[0]), argv[1:]
        if not (_INTERPRETER.fullmatch(program) or argv[:2] == ("go", "run")):
            return [(script, bool(arguments))] if (script := self._script(argv[0], place)) else []
        operands = [word for word in arguments if not word.startswith("-") and word != "run"]
        if "-m" in arguments and operands:
            paths = (_resolve(place.folder, each) for each in module_paths(operands[0]))
            return [(path, True) for path in paths if path in self._files]
        if {"-c", "-e"} & set(arguments) and program not in _SHELLS:
            words = re.findall(r"[\w./]+", " ".join(operands))
            paths = (_resolve(place.folder, path) for word in words for path in module_paths(word))
            return [(path, True) for path in paths if path in self._files and is_named_like_a_check(path)]
        for position, word in enumerate(operands):  # earlier ones are the values of options, as in `-o pipefail`
            path = _resolve(place.folder, word)
            if script := self._script(word, place) or (path if path in self._files else None):
                return [(script, position + 1 < len(operands))]
        return []

    def _recipes(self, arguments: tuple[str, ...], place: _Place) -> Iterator[tuple[str, _Place]]:
        options = dict(pairwise(arguments))
        folder = _resolve(place.folder, options.get("-C", "."))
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
            yield re.sub(r"^\t[@+-]*", "", recipe, flags=re.MULTILINE), place.below(folder)

    def _package_scripts(self, arguments: tuple[str, ...], folder: str) -> Iterator[str]:
        try:
            scripts = dict(json.loads(self._read(_resolve(folder, "package.json")))["scripts"])
        except (ValueError, LookupError, TypeError):
            return
        name = next((word for word in arguments if word in scripts), "test" if "t" in arguments else "")
        yield from (str(scripts[each]) for each in (f"pre{name}", name, f"post{name}") if each in scripts)


def _resolve(folder: str, word: str) -> str:
    word = re.sub(r"^\$\{?\w+\}?/|^<rootDir>/", "", word)
    return posixpath.normpath(posixpath.join(folder, word))
