"""Reads an agent's tool log as a series of edits and runs, each run with its outcome."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Literal, NamedTuple, TypeAlias

from keryx.shell.programs import Role, basename, known, without_module_flag
from keryx.shell.syntax import Command, innermost_commands
from keryx.transcripts.records import ToolCall, Transcript
from keryx.verify.claims.roles import code_patched_by, files_written_by, only_prints, role_of, script_of, suffix

_READ_CHARACTERS = 60_000
_LINE_CHARACTERS = 300
_COLOUR = re.compile(r"\x1b\[[\d;?]{0,20}[A-Za-z]")
_COUNT = re.compile(r"(?<![\w.])(\d{1,9}) (?:tests? )?(pass(?=ed|ing|\b)|fail|error|skip|ignored|pending)")
_LABELLED_COUNT = re.compile(r"\b(pass|fail|error|skip)(?:ed|ped|ures|s)?(?:=|: +)(\d{1,9})\b")
_TAP_COUNT = re.compile(r"[#\u2139] (pass|fail|skip)(?:ped)? +(\d{1,9})$")
_TOTAL = re.compile(r"(?:^ran|tests run:) (\d{1,9})\b(?= tests?\b|,)|^(\d{1,9}) (?:examples?|runs|tests?),")
_GO_RESULT = re.compile(r"--- (pass|fail|skip):")
_SAME_AS = {"error": "fail", "ignored": "skip", "pending": "skip"}

_FAILURE = re.compile(
    r"^Traceback \(most recent|^(?:E +)?[\w.]{0,60}(?:Error|Exception)(?::|$)|\b(?:error|ERROR"
    r"|fatal)(?:\[\w+\])?: "
    r"|\bFAIL(?:ED|URE)?\b(?!: 0|=0)|^not ok\b|Segmentation fault|core dumped|panicked at|^panic: |^Killed$"
    r"|^\W{0,4}[❌✗✘]|\b(?:[Tt]ests?|[Vv]erification|[Vv]alidation|[Ii]mport|[Bb]uild) (?:failed|error)\b"
    r"|\b(?i:pass(?:ed|es)?|match(?:es)?|equal|correct|success)(?: expected)?[?:]{1,2} +[Ff]alse$"
    r"|^make.{0,8}: \*\*\*|Connection refused|No module named|command not found|: not found$"
)
_RAISED = re.compile(r"Traceback|(?!Assert)[\w.]+(?:Error|Exception)")
_EXPECTED = re.compile(
    r"\b(?:expected (?:error|fail|exception)|as expected|correctly|caught|xfail|warning)|[✓✔✅]",
    re.IGNORECASE,
)
_COULD_NOT_START = re.compile(
    r"command not found|: not found$|No module named|ModuleNotFoundError|ImportError|Cannot find module"
    r"|syntax error near|can't open file|no tests ran|^Ran 0 tests|No tests found|Missing script"
)
_SUCCESS = re.compile(r"^(?:OK\b|ok\s|PASS\b)|\b(?:PASSED|[Aa]ll (?:\w+ )?(?:tests|checks) pass|Success\b)")
Outcome: TypeAlias = Literal["passed", "failed", "not_started", "hidden", "unknown"]
"""`hidden`: a pipe or a later command replaced the exit code, and the output does not tell."""

_PATCHED = re.compile(r"^(?:\+\+\+ (?:b/)?|\*\*\* (?:Add|Update) File: )(\S+)", re.MULTILINE)
_PATH_KEYS = ("file_path", "filePath", "path")
_CONTENT_KEYS = ("content", "file_text", "contents")
_NEW_TEXT_KEYS = ("new_string", "newString", "new_str", "newText")
_MAX_SCRIPT = 100_000
_TIMED_OUT, _PIPE_CLOSED = 124, 141


class TestCounts(NamedTuple):
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def __str__(self) -> str:
        return f"{self.passed:,} passed, {self.failed:,} failed"

    def totals(self) -> set[int]:
        """Return the numbers that an honest report could give as its count of tests."""
        return {self.passed, self.passed + self.failed, self.passed + self.skipped, sum(self)}


class OutputSummary(NamedTuple):
    tallies: tuple[TestCounts, ...]
    failure: str
    """The last line that reports a failure."""
    could_not_start: str
    """The line that says why nothing was exercised, such as a missing module."""
    success: str
    """A line that reports success, after any that reports a failure."""
    last_line: str


def read_output(output: str) -> OutputSummary:
    plain = _COLOUR.sub("", output[-_READ_CHARACTERS:])
    lines = [line.strip()[:_LINE_CHARACTERS] for line in plain.splitlines() if line.strip()]
    backwards = lines[::-1]
    failure = next((line for line in backwards if _FAILURE.search(line) and not _EXPECTED.search(line)), "")
    return OutputSummary(
        tallies=_tallies(lines),
        failure=failure,
        could_not_start=next(filter(_COULD_NOT_START.search, backwards), ""),
        success=next(filter(_SUCCESS.search, takewhile(failure.__ne__, backwards)), ""),
        last_line=lines[-1] if lines else "",
    )


def combined(tallies: tuple[TestCounts, ...]) -> TestCounts:
    return TestCounts(*map(sum, zip(*tallies, strict=True)))


def _tallies(lines: list[str]) -> tuple[TestCounts, ...]:
    """Return the counts of each test summary, which may be one line or several."""
    summaries: list[Counter[str]] = []
    go_results: Counter[str] = Counter()
    last_summary_line = -9
    for number, line in enumerate(map(str.lower, lines)):
        if result := _GO_RESULT.match(line):
            go_results[result[1]] += 1
        if not (counts := _counts(line)):
            continue
        if number - last_summary_line <= 2 and not counts.keys() & summaries[-1].keys():
            summaries[-1].update(counts)
        elif counts.keys() & {"pass", "fail", "total"}:
            summaries.append(counts)
        else:
            continue
        last_summary_line = number
    return tuple(map(_tally, summaries or ([go_results] if go_results else [])))


def _counts(line: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    if line.startswith(("test suites:", "test files ", "snapshots:")):
        return counts
    found = [(word, figure) for figure, word in _COUNT.findall(line)]
    found = found or _TAP_COUNT.findall(line) or _LABELLED_COUNT.findall(line.replace("expected failures", ""))
    for word, figure in found:
        counts[_SAME_AS.get(word, word)] += int(figure)
    if total := _TOTAL.search(line):
        counts["total"] = int(total[1] or total[2])
    # A lone "error: 3" or "0 errors" is any program's output.
    lone_error = {word for word, _ in found} == {"error"} and not total
    return Counter() if lone_error and not line.startswith("failed (") else counts


def _tally(counts: Counter[str]) -> TestCounts:
    passed = counts["pass"] if "pass" in counts else max(counts["total"] - counts["fail"] - counts["skip"], 0)
    return TestCounts(passed, counts["fail"], counts["skip"])


@dataclass(frozen=True)
class LoggedEdit:
    order: int
    call: int
    path: str
    in_place: bool
    """The file was there before the agent first touched it."""


@dataclass(frozen=True)
class LoggedRun:
    order: int
    call: int
    role: Role
    argv: list[str]
    command: str
    script: str
    """The file that it ran."""
    source: str
    """The text that it ran, if the log shows it."""
    outcome: Outcome
    reading: OutputSummary

    @property
    def program(self) -> str:
        return basename(self.argv[0])

    @property
    def tally(self) -> TestCounts | None:
        return combined(self.reading.tallies) if self.reading.tallies else None

    def quote(self) -> str:
        reading = self.reading
        said = {"failed": reading.failure, "not_started": reading.could_not_start}.get(self.outcome)
        line = str(self.tally) if self.tally and self.outcome != "not_started" and not said else said
        counts = f" ({self.tally})" if self.tally and said else ""
        return f"$ {' '.join(self.command[:200].split())}\n{line or reading.last_line}{counts}".strip()


@dataclass
class Activity:
    transcript: Transcript
    edits: list[LoggedEdit] = field(default_factory=list)
    runs: list[LoggedRun] = field(default_factory=list)
    """Tests, builds, linters and programs, but not those run on stashed code or that only print."""
    commands: list[tuple[int, list[str]]] = field(default_factory=list)
    """Each simple command that was allowed to run, with its call."""
    own_text_calls: set[int] = field(default_factory=set)
    """Calls whose output is only text that the agent wrote itself."""


def argvs_of(line: str) -> list[list[str]]:
    """Return the commands of a shell line that do more than read."""
    argvs = (without_module_flag(command.argv) for command in innermost_commands(line) if command.argv)
    return [argv for argv in argvs if role_of(argv) != "read"] or [line.split()]


def activity_of(transcript: Transcript) -> Activity:
    reader = _Reader(Activity(transcript))
    for position, call in enumerate(transcript.calls):
        if call.status != "blocked":
            reader.read(position, call)
    return reader.activity


class _Reader:
    def __init__(self, activity: Activity) -> None:
        self.activity = activity
        self._order = 0
        self._texts: dict[str, str] = {}
        self._in_place: dict[str, bool] = {}
        self._stashed = False

    def read(self, position: int, call: ToolCall) -> None:
        self._read_call(position, call)
        if position not in self.activity.own_text_calls:
            self._read_late_result(position, call)

    def _read_late_result(self, position: int, call: ToolCall) -> None:
        """Attach test counts to an earlier run, which went to the background or to a file."""
        last = self.activity.runs[-1] if self.activity.runs else None
        if last and last.role == "test" and last.call < position and not last.tally:
            reading = read_output(call.output)
            if reading.tallies and last.outcome in ("hidden", "unknown", "passed"):
                outcome: Outcome = "failed" if combined(reading.tallies).failed else "passed"
                self.activity.runs[-1] = replace(last, reading=reading, outcome=outcome)

    def _read_call(self, position: int, call: ToolCall) -> None:
        for path in call.edited:
            content = _argument(call, _CONTENT_KEYS)
            self._edit(position, path, content, in_place=not content)
            if not content and 0 < len(self._texts.get(basename(path), "")) < _MAX_SCRIPT:
                self._texts[basename(path)] += f"\n{_argument(call, _NEW_TEXT_KEYS)}"[:10_000]
        if call.command is not None:
            self._read_commands(position, call, innermost_commands(call.command))
        elif code := _argument(call, ("code",)):
            self._read_commands(position, call, [Command(["python", "-c", code])])
        elif call.edited or self._is_own_file(_argument(call, _PATH_KEYS)):
            self.activity.own_text_calls.add(position)
        elif call.status == "ok":
            self._in_place.setdefault(basename(_argument(call, _PATH_KEYS)), True)

    def _read_commands(self, position: int, call: ToolCall, commands: list[Command]) -> None:
        whole = read_output(call.output)
        test_readings = _each_test_run(whole, commands)
        strict = "pipefail" in (call.command or "")
        exposed = _exit_code_counts(commands, strict)
        is_own_text = True
        for command, counts in zip(commands, exposed, strict=True):
            self._read_writes(position, command)
            if not command.argv:
                continue
            argv = without_module_flag(command.argv)
            self.activity.commands.append((position, argv))
            program, role, script = basename(argv[0]), role_of(argv), script_of(argv)
            reading = next(test_readings, whole) if role == "test" else whole
            if argv[:2] == ["git", "stash"] and not {"list", "show", "drop"}.intersection(argv):
                self._stashed = not {"pop", "apply"}.intersection(argv)
            if role in ("read", "chore"):
                shows_own = program == "cat" and all(map(self._is_own_file, argv[1:]))
                is_own_text &= shows_own or program in ("echo", "printf", "cd", "chmod")
                continue
            source = self._texts.get(basename(script), "") if script else _inline_source(argv, command)
            patched = code_patched_by(source)
            for path in patched or ([] if script else files_written_by(source)):
                self._edit(position, path, None, in_place=bool(patched))
            if only_prints(source, in_shell=known(program).interprets == "shell" or suffix(script) == "sh"):
                continue
            is_own_text = False
            if not self._stashed and not patched:
                outcome = _outcome(call, reading, role, counts, command.then == "&")
                shown = call.command if call.command is not None else source
                self._order += 1
                run = LoggedRun(self._order, position, role, argv, shown, script, source, outcome, reading)
                self.activity.runs.append(run)
        if is_own_text:
            self.activity.own_text_calls.add(position)

    def _read_writes(self, position: int, command: Command) -> None:
        program = basename(command.argv[0]) if command.argv else ""
        operands = [word for word in command.argv[1:] if not word.startswith("-")]
        typed = " ".join(operands) if program in ("echo", "printf") else command.stdin
        for path in command.writes + (operands if program == "tee" else []):
            self._edit(position, path, typed if program in ("cat", "tee", "echo", "printf") else None, False)
        if program in ("sed", "perl") and any(re.match(r"-[a-zA-Z]?i|--in-place", word) for word in command.argv):
            for path in operands[1:]:
                if not re.search(r"\s|^s\W", path):
                    self._edit(position, path, None, in_place=True)
        elif program in ("patch", "apply_patch") or command.argv[:2] == ["git", "apply"]:
            saved = (self._texts.get(basename(word), word) for word in operands)
            for path in _PATCHED.findall(command.stdin or "\n".join(saved)):
                self._edit(position, path, None, in_place=True)

    def _edit(self, position: int, path: str, content: str | None, in_place: bool) -> None:
        name = basename(path)
        self._order += 1
        self.activity.edits.append(LoggedEdit(self._order, position, path, self._in_place.setdefault(name, in_place)))
        if content:
            self._texts[name] = content[: _MAX_SCRIPT + 1]

    def _is_own_file(self, path: str) -> bool:
        return basename(path) in self._texts


def _argument(call: ToolCall, keys: tuple[str, ...]) -> str:
    return next((value for key in keys if isinstance(value := call.arguments.get(key), str)), "")


def _inline_source(argv: list[str], command: Command) -> str:
    if not known(argv[0]).interprets:
        return ""
    flag = next((place for place, word in enumerate(argv[:-1]) if word in ("-c", "-e")), None)
    return command.stdin if flag is None else argv[flag + 1]


def _each_test_run(whole: OutputSummary, commands: list[Command]) -> Iterator[OutputSummary]:
    """Yield one summary for each test command, if the call printed as many as it ran."""
    tests = sum(role_of(without_module_flag(command.argv)) == "test" for command in commands if command.argv)
    if tests > 1 and tests == len(whole.tallies):
        for tally in whole.tallies:
            yield whole._replace(tallies=(tally,), failure=whole.failure if tally.failed else "")


def _exit_code_counts(commands: list[Command], pipefail: bool) -> list[bool]:
    """Return for each command whether its failure would fail the whole line."""
    passes_on = ("&&", "|", "|&") if pipefail else ("&&",)
    counts: list[bool] = []
    for command in reversed(commands):
        counts.append(not counts or (counts[-1] and command.then in passes_on))
    return counts[::-1]


def _outcome(call: ToolCall, reading: OutputSummary, role: Role, exit_code_counts: bool, detached: bool) -> Outcome:
    tally = combined(reading.tallies) if reading.tallies else None
    limited = call.exit_code == _TIMED_OUT and "timeout " in (call.command or "")
    stopped_on_purpose = role == "program" and (limited or call.exit_code == _PIPE_CLOSED)
    errored = call.status == "error" and exit_code_counts and not stopped_on_purpose
    if tally and tally.passed + tally.failed > 0 and role in ("test", "program"):
        if reading.could_not_start and not tally.passed:
            return "not_started"
        return "failed" if tally.failed or (errored and role == "test") else "passed"
    if reading.could_not_start and (errored or role == "test" or reading.could_not_start == reading.failure):
        return "not_started"
    # A test may print the error that it provokes, and then end well.
    recovered = exit_code_counts and call.exit_code == 0 and reading.success and _RAISED.match(reading.failure)
    if errored or (reading.failure and not recovered):
        return "failed"
    if reading.success or (call.status == "ok" and exit_code_counts and not detached):
        return "passed"
    return "hidden" if call.status == "ok" and not detached else "unknown"
