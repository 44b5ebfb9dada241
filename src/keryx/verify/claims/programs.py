"""What a command is for, and what a file is, by their names."""

import re
from typing import Literal, TypeAlias

from keryx.shell.syntax import SHELLS, basename

Role: TypeAlias = Literal["test", "build", "lint", "program", "chore", "look"]
"""`program` runs something; a `chore` installs or moves things; a `look` only reads."""


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


TEST_RUNNERS = words(
    "pytest py.test unittest nose2 nosetests tox nox jest vitest mocha ava karma playwright cypress rspec "
    "phpunit ctest bats prove doctest"
)
_BUILDERS = words(
    "gcc g++ cc c++ clang clang++ gfortran rustc javac ghc nvcc cobc as ld nasm make cmake ninja meson tsc "
    "py_compile compileall build webpack configure"
)
_LINTERS = words("ruff flake8 pylint pyflakes mypy pyright eslint prettier black isort shellcheck golangci-lint")
_LOOKS = words(
    "cat ls head tail grep egrep rg find fd wc echo printf pwd cd which whereis type file stat du df "
    "tree less "
    "more nl sed awk cut sort uniq tr od xxd hexdump strings jq ps pgrep ss netstat lsof id whoami "
    "uname date "
    "sleep test [ [[ true false : export set unset source . for case read wait exit printenv env command "
    "md5sum sha256sum readlink realpath basename dirname free column objdump readelf nm ldd diff $()"
)
_CHORES = words(
    "pip pip3 apt apt-get dpkg apk yum dnf brew conda mamba uv poetry venv ensurepip mkdir rmdir rm cp mv ln "
    "touch chmod chown tee tar unzip zip gzip gunzip wget kill pkill killall patch apply_patch useradd"
)
_TASK_RUNNERS = words("npm yarn pnpm bun deno cargo go make mvn mvnw gradle gradlew dotnet swift mix rake just")
_TASK_ROLES: tuple[tuple[Role, re.Pattern[str]], ...] = (
    ("test", re.compile(r"(?:tests?|t|nextest|spec|verify)(?:[:_-].*)?")),
    ("lint", re.compile(r"lint.*|clippy|vet|fmt|format|type-?check")),
    ("build", re.compile(r"build.*|compile|package|check|assemble")),
    ("chore", re.compile(r"install|i|ci|add|get|mod|update|clean|init|ls|list")),
)
_GIT_LOOKS = words("status diff log show branch remote rev-parse ls-files blame grep reflog")
_INTERPRETER = re.compile(r"(?:python|pypy)[\d.]*|node|ruby|perl|php|Rscript|lua|julia|tsx|ts-node|expect")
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


def is_interpreter(program: str) -> bool:
    return program in SHELLS or _INTERPRETER.fullmatch(program) is not None


def without_module_flag(argv: list[str]) -> list[str]:
    """`python -m pytest` is `pytest`."""
    if basename(argv[0]).startswith(("python", "pypy", "coverage")) and "-m" in argv[1:-1][:3]:
        return argv[argv.index("-m") + 1 :]
    return argv


def script_of(argv: list[str]) -> str:
    """The file that a command runs, if it names one."""
    if not is_interpreter(basename(argv[0])):
        return argv[0] if "/" in argv[0] and "/bin/" not in argv[0] else ""
    first = next((word for word in argv[1:] if word in ("-c", "-e", "-") or not word.startswith("-")), "-")
    return "" if first.startswith("-") else first


def role_of(argv: list[str]) -> Role:
    program, arguments = basename(argv[0]), argv[1:]
    if program in _LOOKS or not re.match(r"\w", program) or arguments in (["--version"], ["-V"], ["-version"]):
        return "look"
    if program == "git":
        return "look" if _GIT_LOOKS.intersection(arguments[:3]) else "chore"
    if program in TEST_RUNNERS or (program == "node" and "--test" in arguments):
        return "look" if {"--collect-only", "--co", "--help"}.intersection(arguments) else "test"
    if program in _TASK_RUNNERS:
        if program == "make" and "check" in arguments:
            return "test"
        for role, task in _TASK_ROLES:
            if any(map(task.fullmatch, arguments[:4])):
                return role
    script = basename(script_of(argv))
    if script in ("setup.py", "manage.py"):
        return "test" if "test" in arguments else "build" if script == "setup.py" else "program"
    if program in _BUILDERS:
        return "build"
    if program in _LINTERS:
        return "lint"
    if program in _CHORES:
        return "chore"
    return "test" if _TEST_NAME.search(script) else "program"
