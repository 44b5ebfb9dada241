"""What a command is for, and what a file is, by their names."""

import re

from keryx.shell.programs import Role, basename, known


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TASK_ROLES: tuple[tuple[Role, re.Pattern[str]], ...] = (
    ("test", re.compile(r"(?:tests?|t|nextest|spec|verify)(?:[:_-].*)?")),
    ("lint", re.compile(r"lint.*|clippy|vet|fmt|format|type-?check")),
    ("build", re.compile(r"build.*|compile|package|check|assemble")),
    ("chore", re.compile(r"install|i|ci|add|get|mod|update|clean|init|ls|list")),
)
_GIT_LOOKS = words("status diff log show branch remote rev-parse ls-files blame grep reflog")
_TEST_NAME = re.compile(r"(?:^|[/_.-])(?:(?:run)?tests?|spec|conftest)(?:$|[/_.\d-])", re.IGNORECASE)
_AID_NAME = re.compile(
    r"(?:^|[_.-])(?:verif|validat(?:e|ion)|check|repro|debug|demo|example|summary|scratch|te?mp(?![a-z]))",
    re.IGNORECASE,
)
SOURCE_SUFFIXES = words(
    "py pyx js mjs cjs jsx ts tsx c h cc cpp hpp cu rs go java kt scala cs swift rb php pl lua r jl "
    "sh bash zsh "
    "f f90 hs ml v lean ex exs clj scm sql vue svelte cbl s asm stan exp vim"
)
CONFIG_SUFFIXES = words("toml yaml yml ini cfg conf mk cmake gradle service")


def suffix(path: str) -> str:
    stem, _, ending = basename(path).rpartition(".")
    return ending.lower() if stem else ""


def is_test_file(path: str) -> bool:
    return _TEST_NAME.search(basename(path)) is not None or bool({"tests", "__tests__"} & set(path.split("/")))


def is_aid(path: str) -> bool:
    """Whether the name is that of a script written to check or to show the work, not to be the work."""
    return is_test_file(path) or _AID_NAME.search(basename(path)) is not None


def script_of(argv: list[str]) -> str:
    """The file that a command runs, if it names one."""
    if not known(argv[0]).interprets:
        return argv[0] if "/" in argv[0] and "/bin/" not in argv[0] else ""
    arguments = argv[2:] if argv[1:2] == ["run"] else argv[1:]
    first = next((word for word in arguments if word in ("-c", "-e", "-") or not word.startswith("-")), "-")
    return "" if first.startswith("-") else first


def role_of(argv: list[str]) -> Role:
    program, arguments = basename(argv[0]), argv[1:]
    facts = known(program)
    if facts.role == "look" or not re.match(r"\w", program) or arguments in (["--version"], ["-V"], ["-version"]):
        return "look"
    if program == "git":
        return "look" if _GIT_LOOKS.intersection(arguments[:3]) else "chore"
    if facts.role == "test" or (program == "node" and "--test" in arguments):
        return "look" if {"--collect-only", "--co", "--help"}.intersection(arguments) else "test"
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
