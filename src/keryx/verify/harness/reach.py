"""Follows a check through make, npm, pre-commit and shell scripts to the programs and files that it uses."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

from keryx.shell.programs import PROGRAMS, Program, known, without_module_flag
from keryx.shell.syntax import Command, inline_script, started_by, unwrapped_commands
from keryx.snapshots.store import SnapshotStore
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.harness.kinds import is_named_like_a_check, is_named_like_expected_values
from keryx.verify.harness.pre_commit import CONFIG, PROGRAM_NAMES, read_config

Reader = Callable[[str], str]
"""The text of a file at the base; empty if there is none."""

_SOURCING = ("source", ".")
_JUDGING = ("compares", "examines")
_SCRIPT = re.compile(r"\.(py|[cm]?[jt]s|rb|pl|php|(ba|z)?sh)$")
_RUNS_A_FILE = re.compile(r"\b(exec|run_path|system|subprocess)\b")
_LOADING_OPTIONS = {
    "-c", "--config", "--config-file", "--rcfile", "-p", "-r", "--require", "--import", "--loader", "-f", "--file",
}  # fmt: skip
_RUNS_NO_TESTS = {"--version", "-V", "--help", "-h", "--collect-only", "--co", "--no-run", "--listTests"}
_STOPS_EARLY = re.compile(
    r" (-[a-z]?x[a-z]?|--exitfirst|--maxfail|--bail|--?failfast|--fail-fast)\b|^mocha.* -b\b"
    r"|^cargo (test|nextest)(?!.*--no-fail-fast)"
)
_SKIPS_JVM_TESTS = re.compile(r"-x$|--exclude-task|-DskipTests|-Dmaven\.test\.skip")
_MAX_DEPTH = 6


@dataclass
class CheckReach:
    """The programs that a check starts and the files that it uses."""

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
    skips_after_a_failure: bool = False
    """It has Maven or Gradle do more than the tests of one module, and they stop at the first that fails."""
    is_built_in: bool = False
    """Keryx or a plugin does the checking, so no file of the project decides what passes."""

    def of_setup(self) -> "CheckReach":
        return CheckReach(deciders={path for path in self.deciders if path.endswith((".sh", ".bash"))})

    @property
    def programs(self) -> set[str]:
        return {without_module_flag(command.split(" "))[0] for command in self.commands}

    @property
    def runs_tests(self) -> bool:
        return any(_runs_tests(command.split(" ")) for command in self.commands)

    @property
    def stops_at_a_failure(self) -> bool:
        """Whether a failing test can keep other tests or commands from running."""
        work = [command for command in self.commands if not _is_incidental(command.split(" ")[0])]
        return self.skips_after_a_failure or len(work) > 1 or any(_STOPS_EARLY.search(command) for command in work)

    @property
    def imports_the_work(self) -> bool:
        """Whether the check's script or one-liner runs in the same process as the code that it checks."""
        one_liner = any(re.match(r"(python|node)\S* (\S+ )?-[ce] ", command) for command in self.commands)
        return one_liner or any(path.endswith((".py", "js", ".ts")) for path in self.run)

    @property
    def linters(self) -> frozenset[str]:
        words = re.findall(r"[\w-]+", self.text)
        return frozenset(word for word in words if known(word).role == "lint" or word in PROGRAM_NAMES)

    @property
    def runs_hooks(self) -> bool:
        """Whether it runs pre-commit. Hooks count as linters, though one may run the project's code."""
        commands = (without_module_flag(command.split(" ")) for command in self.commands)
        return any(words[0] in PROGRAM_NAMES and words[1:2] in ([], ["run"]) for words in commands)

    @property
    def lints(self) -> bool:
        has_clippy = any(each.startswith("cargo clippy") for each in self.commands)
        return self.runs_hooks or has_clippy or any(each.is_static_check for each in map(known, self.programs))

    @property
    def only_reads(self) -> bool:
        """Whether it runs none of the project's code, so that test files cannot affect it."""
        return not self.is_built_in and all(each.is_static_check or each.inspects for each in map(known, self.programs))

    @property
    def takes_no_settings(self) -> bool:
        """Whether no file of the project can configure it, other than its deciders."""
        return self.is_built_in or all(_is_inspector(known(name)) for name in self.programs)


def reach_of(command: str, files: Container[str], read: Reader, folder: str = "") -> CheckReach:
    follower = _Follower(files, read)
    follower.follow(command, _Place(folder))
    return follower.reach


def reach_in_tree(store: SnapshotStore, tree: str, command: str, folder: str = "") -> CheckReach:
    files = store.entries(tree)

    def read(path: str) -> str:
        oid = files[path].oid if path in files else None
        return store.read_many([oid]).get(oid, b"").decode(errors="replace") if oid else ""

    return reach_of(command, files, read, folder)


def reach_of_check(store: SnapshotStore, tree: str, check: ProcessCheck) -> CheckReach:
    command = check.shell_command
    return reach_in_tree(store, tree, command, check.folder) if command else CheckReach(is_built_in=True)


def module_paths(name: str) -> Iterator[str]:
    """Yield the paths where a module, or an import without a suffix, could be."""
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
        self.reach = CheckReach()
        self._files = files
        self._read = read
        self._followed: set[tuple[str, str]] = set()

    def follow(self, text: str, place: _Place) -> None:
        if place.depth > _MAX_DEPTH or (text, place.folder) in self._followed:
            return
        self._followed.add((text, place.folder))
        self.reach.text += f"{text}\n"
        written = unwrapped_commands(_with_variables_filled(text))
        loop_inputs = (path for command in written if not command.argv for path in command.reads)
        self.reach.named.update(_resolve(place.folder, path) for path in loop_inputs)
        commands = [command for command in written if command.argv]
        compares = any(_judges(word) for command in commands for word in command.argv)
        places: dict[tuple[int, ...], _Place] = {(): place}  # a `cd` holds only in its own subshell
        for command, is_consumed in zip(commands, _output_is_consumed(commands), strict=True):
            shell, argv = command.subshells, command.argv
            here = next(places[shell[:end]] for end in range(len(shell), -1, -1) if shell[:end] in places)
            if argv[0] == "cd" and argv[1:] and "$" not in argv[1]:
                places[shell] = replace(here, folder=_resolve(here.folder, argv[1]))
                continue
            is_judged = compares and (is_consumed or (command.saves_output and command is not commands[-1]))
            bare = replace(command, argv=[*self._from_known_program(argv, here), *command.reads])
            self._take(bare, here, is_piped=is_consumed, output_is_judged=is_judged)
            # Whatever gets a here-document may run it, or pass it on to be run.
            is_only_read = known(argv[0]).inspects and not (is_consumed or command.writes)
            if command.stdin.endswith("\n") and not is_only_read:
                self.follow(command.stdin, here.below())

    def _from_known_program(self, argv: list[str], place: _Place) -> list[str]:
        """Skip to the first word that is a known program or a script, so that an unknown wrapper hides nothing."""
        for position, word in enumerate(argv):
            name, program = posixpath.basename(word), known(posixpath.basename(word))
            if position and (_is_inspector(program) or name in (*_SOURCING, "unittest")):
                continue  # as in `dotnet test`, `docker build .` and `tox -e unittest`
            if name == "install":
                break
            is_hook_runner = name in PROGRAM_NAMES and not position  # the names of hooks follow, not programs
            if _is_understood(program) or name in _SOURCING or is_hook_runner or self._script(word, place):
                return argv[position:]
        return argv

    def _script(self, word: str, place: _Place) -> str | None:
        """Return the path of the script that this word names, whether or not the base has it."""
        beside = _resolve(posixpath.dirname(place.script), re.sub(r"^.*[-$)}]/|^/", "", word))
        for path in (_resolve(place.folder, word), beside):
            if path in self._files and (_SCRIPT.search(path) or self._read(path).startswith("#!")):
                return path
        is_path = word.startswith("./") or _SCRIPT.search(word)
        return _resolve(place.folder, word) if is_path and re.fullmatch(r"[\w./${}-]+\w", word) else None

    def _take(self, command: Command, place: _Place, *, is_piped: bool, output_is_judged: bool) -> None:
        program, arguments = posixpath.basename(command.argv[0]), command.argv[1:]
        words = [part for word in arguments for part in word.partition("::")[0].split("=")]
        self.reach.named.update(_resolve(place.folder, word) for word in words)
        self._note_files(program, words, place.folder, is_piped=is_piped)
        inner = list(self._delegated(command, place))
        for script, given in self._scripts(command.argv, place):
            text = self._read(script)
            if known(script).ecosystem == "jvm":  # mvnw and gradlew only start the real program
                self.reach.deciders.add(script)
            elif not (_reads_shell(program) or is_shell(script, text)):
                (self.reach.subjects if output_is_judged else self.reach.run).add(script)
            # A test script exercises the product by sourcing it or giving it arguments.
            elif is_named_like_a_check(script) or not (
                output_is_judged or (place.script and (given or program in _SOURCING))
            ):
                self.reach.deciders.add(script)
                inner += [(text, place.below(script=script))] * bool(text)
        if without_module_flag([program, *arguments])[0] in PROGRAM_NAMES:
            self._note_hooks(words, place)
        if known(program).ecosystem == "jvm":
            self.reach.skips_after_a_failure |= self._builds_more_than_tests(arguments, place.folder)
        if not inner:
            self.reach.commands.append(" ".join((program, *arguments)))
        for text, where in inner:
            self.follow(text, where)

    def _note_hooks(self, words: list[str], place: _Place) -> None:
        """Note the scripts and settings that pre-commit's hooks use. Their commands may not run, so are left out."""
        named = [word for option, word in pairwise(words) if option in ("-c", "--config")] or [CONFIG]
        text = self._read(_resolve(place.folder, named[-1])) or self._read(named[-1])
        hooks = _Follower(self._files, self._read)
        for hook in (hook for source in read_config(text).repos for hook in source.hooks):
            hooks.follow(hook.command, _Place(depth=place.depth + 1))  # they run at the top
        self.reach.deciders |= hooks.reach.deciders
        self.reach.run |= hooks.reach.run

    def _builds_more_than_tests(self, arguments: list[str], folder: str) -> bool:
        names = ("pom.xml", "settings.gradle", "settings.gradle.kts")
        has_modules = any(re.search(r"<module>|\binclude[ (]", self._read(_resolve(folder, name))) for name in names)
        return has_modules or not {word for word in arguments if not word.startswith("-")} <= {"clean", "test"}

    def _note_files(self, program: str, words: list[str], folder: str, *, is_piped: bool) -> None:
        operands = [_resolve(folder, word) for word in words if not word.startswith("-")]
        facts = known(program)
        if facts.inspects == "compares":
            self.reach.subjects.update(outputs := self._outputs_among(operands))
            self.reach.deciders.update(set(operands) - outputs)
            return
        if not facts.inspects or program == "grep":
            options = {"-f", "--file"} if program == "grep" else _LOADING_OPTIONS
            loaded = [word for option, word in pairwise(words) if option in options]
            self.reach.deciders.update(_resolve(folder, path) for word in loaded for path in module_paths(word))
        if facts.inspects:
            self.reach.deciders.update(filter(is_named_like_expected_values, operands if is_piped else ()))
        if (facts.inspects == "examines" or facts.role == "lint") and not is_piped:
            self.reach.subjects.update(operands)

    def _outputs_among(self, compared: list[str]) -> set[str]:
        """Return the side of a comparison that is the work, where the other side holds the expected values."""
        return {
            path
            for path, other in zip(compared[-2:], compared[:-3:-1], strict=True)
            if path != other and other in self._files and not is_named_like_expected_values(path)
            if path not in self._files or is_named_like_expected_values(other)
        }

    def _delegated(self, command: Command, place: _Place) -> Iterator[tuple[str, _Place]]:
        """Yield the shell text that this command goes on to run."""
        program, arguments = posixpath.basename(command.argv[0]), command.argv[1:]
        facts = known(program)
        if facts.tasks == "Makefile" or program == "$()":  # perhaps a Makefile's own name for make
            yield from self._recipes(arguments, place)
        elif facts.tasks == "package.json":
            yield from ((script, place.below()) for script in self._package_scripts(arguments, place.folder))
        elif script := inline_script(command):
            yield script, place.below()
        elif program == "find":
            yield from ((shlex.join(action.argv), place.below()) for action in started_by(command))
        elif not (_is_understood(facts) or program in _SOURCING or self._script(program, place)):
            yield from ((word, place.below()) for word in arguments if " " in word)

    def _scripts(self, argv: list[str], place: _Place) -> list[tuple[str, bool]]:
        """Return the project's scripts that the command runs, each with whether it gets arguments."""
        program, arguments = posixpath.basename(argv[0]), argv[1:]
        if not (known(program).interprets or program in _SOURCING or argv[:2] == ["go", "run"]):
            return [(script, bool(arguments))] if (script := self._script(argv[0], place)) else []
        operands = [word for word in arguments if not word.startswith("-") and word != "run"]
        if "-m" in arguments and operands:
            paths = (_resolve(place.folder, each) for each in module_paths(operands[0]))
            return [(path, True) for path in paths if path in self._files]
        if {"-c", "-e"} & set(arguments) and not _reads_shell(program):
            words = re.findall(r"[\w./]+", code := " ".join(operands))
            started = {_resolve(place.folder, word) for word in words if _SCRIPT.search(word)}
            started = started if _RUNS_A_FILE.search(code) else set()
            paths = (_resolve(place.folder, path) for word in words for path in module_paths(word))
            found = (path for path in paths if path in started or is_named_like_a_check(path))
            return [(path, True) for path in found if path in self._files]
        for position, word in enumerate(operands):  # earlier ones are the values of options, as in `-o pipefail`
            path = _resolve(place.folder, word)
            if script := self._script(word, place) or (path if path in self._files else None):
                return [(script, position + 1 < len(operands))]
        return []

    def _recipes(self, arguments: list[str], place: _Place) -> Iterator[tuple[str, _Place]]:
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

    def _package_scripts(self, arguments: list[str], folder: str) -> Iterator[str]:
        try:
            scripts = dict(json.loads(self._read(_resolve(folder, "package.json")))["scripts"])
        except (ValueError, LookupError, TypeError):
            return
        name = next((word for word in arguments if word in scripts), "test" if "t" in arguments else "")
        yield from (str(scripts[each]) for each in (f"pre{name}", name, f"post{name}") if each in scripts)


def _with_variables_filled(text: str) -> str:
    """Expand the variables that the text itself sets to one plain word."""
    values = dict(re.findall(r"""(?<![\w-])(\w+)=["']?([\w./-]+)["']?(?=[\s;]|$)""", text))
    return re.sub(r"\$(\w+)|\$\{(\w+)\}", lambda use: values.get(use[1] or use[2], use[0]), text)


def _output_is_consumed(commands: list[Command]) -> list[bool]:
    """Return for each command whether another takes its output, other than only to copy or shorten it."""
    consumed = [command.is_piped or command.is_captured for command in commands]
    for number in reversed(range(len(commands) - 1)):
        consumed[number] &= consumed[number + 1] or not known(commands[number + 1].argv[0]).relays_output
    return consumed


def _runs_tests(words: list[str]) -> bool:
    """Whether the command starts a test runner whose results Keryx can read."""
    names_a_module = "-m" in words[1:-1] and not known(words[0]).reports_tests  # the interpreter may be a variable
    name, *arguments = words[words.index("-m") + 1 :] if names_a_module else words
    program = known(name)
    if not _RUNS_NO_TESTS.isdisjoint(words):
        return False
    if program.ecosystem == "jvm":
        names_the_task = any(word.rpartition(":")[2] == "test" for word in arguments)
        return names_the_task and not any(map(_SKIPS_JVM_TESTS.match, arguments))
    if program.reports_tests:
        return program.role == "test" or arguments[:1] == ["test"] or arguments[:2] == ["nextest", "run"]
    return words in (["npm", "test"], ["npm", "run", "test"]) or (words[0] == "node" and "--test" in words)


def _judges(word: str) -> bool:
    return word in PROGRAMS and PROGRAMS[word].inspects in _JUDGING


def _is_inspector(program: Program) -> bool:
    """Whether it only reads files, and does not compare two, of which one could hold expected values."""
    return program.inspects not in (None, "compares")


def _is_incidental(name: str) -> bool:
    return _is_inspector(known(name)) or name in ("set", "export")


def _is_understood(program: Program) -> bool:
    """Whether the rules here know what it does with its arguments."""
    is_followed = program.tasks in ("Makefile", "package.json") or program.interprets
    return bool(is_followed or program.inspects or program.reports_tests or program.is_static_check)


def _reads_shell(name: str) -> bool:
    return known(name).interprets == "shell" or name in _SOURCING


def _resolve(folder: str, word: str) -> str:
    word = re.sub(r"^\$\{?\w+\}?/|^<rootDir>/", "", word)
    return posixpath.normpath(posixpath.join(folder, word))
