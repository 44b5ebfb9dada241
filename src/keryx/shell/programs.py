"""The table of known programs, which the approval rules, the harness rules and the claims audit all read."""

import re
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

Role: TypeAlias = Literal["test", "build", "lint", "program", "chore", "read"]
"""`program` runs something; a `chore` installs or moves things; a `read` only shows things or steers the shell."""
PUBLISHES = "publishes or deploys"
REACHES_OUT = "reaches another machine"


@dataclass(frozen=True)
class Program:
    """What is known of a program. The defaults describe an unknown one."""

    role: Role = "program"
    ecosystem: str = ""
    """The language whose tests it runs."""
    is_wrapper: bool = False
    """It starts the command that follows its options."""
    value_options: str = ""
    """A wrapper's options that take a value."""
    interprets: Literal["shell", "python", "other"] | None = None
    tasks: Literal["Makefile", "package.json", "other"] | None = None
    """Where the named tasks that it runs are defined."""
    operands: Literal["subcommand", "package command", "targets", "names"] = "subcommand"
    """What its arguments are. `names` are paths or patterns, so `deploy` among them is not an action."""
    reports_tests: bool = False
    """Keryx can read the result of each test that it runs."""
    checks_types: bool = False
    inspects: Literal["compares", "examines", "prints", "nothing"] | None = None
    """What it does with the files that it names, if it runs no code and reads no settings of the project."""
    only_reads: bool = False
    """It is safe to run on the host, unless an argument matches `unsafe_arguments`."""
    unsafe_arguments: str = "(?!)"
    relays_output: bool = False
    """At the end of a pipe it copies or shortens its input, and succeeds whatever that says."""
    changes: Literal["every path", "last path", "processes"] | None = None
    local_effect: str = ""
    """Why it needs an approval where it runs, as a phrase that follows "it"."""
    outward_effect: str = ""
    """Why it needs an approval even in a sandbox, as a phrase that follows "it"."""
    port: tuple[str, int] | None = None
    """A database client's option for the port, and its default port."""

    @property
    def is_static_check(self) -> bool:
        return self.role == "lint" or self.checks_types


def _wrapper(value_options: str = "") -> Program:
    return Program(is_wrapper=True, value_options=value_options)


_AS_ANOTHER_USER = "runs as another user"
_ON_SERVICES = "acts on this machine's services"
_ON_A_DATABASE = "acts on a database server"
_READER = Program("read", operands="names", only_reads=True)
_FILE_TOOL = Program("chore", operands="names")
_PACKAGE_TOOL = Program(operands="package command")
_NODE_PACKAGE_TOOL = replace(_PACKAGE_TOOL, ecosystem="javascript", tasks="package.json")

_TABLE = {
    # Wrappers
    "sudo": replace(_wrapper("-u -g -h -p -C -D -R -T -U --user --group --chdir"), local_effect=_AS_ANOTHER_USER),
    "doas": replace(_wrapper("-u -C"), local_effect=_AS_ANOTHER_USER),
    "env": replace(_wrapper("-u -C --unset --chdir"), role="read"),
    "command": replace(_wrapper(), role="read"),
    "timeout": _wrapper("-s -k --signal --kill-after"),
    "nice": _wrapper("-n"),
    "ionice": _wrapper("-c -n"),
    "stdbuf": _wrapper("-i -o -e"),
    "time": _wrapper("-f -o"),
    "xargs": _wrapper("-I -n -P -L -d -a -s -E"),
    "exec": _wrapper("-a"),
    "npx": _wrapper("-p --package"),
    "uvx": _wrapper("--from --with -p --python"),
    "xvfb-run": _wrapper("-n -s -e -f -w"),
    "c8 nyc": _wrapper("-r --reporter -x --exclude -n --include --lines --branches --functions --statements"),
    "nohup setsid builtin busybox bunx cross-env": _wrapper(),
    "pipx/run": _wrapper("--spec --python"),
    "uv/run": _wrapper("--with -p --python --extra --group --project --directory --package"),
    "conda/run": _wrapper("-n -p --name --prefix"),
    "poetry/run pipenv/run pdm/run hatch/run bundle/exec pnpm/exec npm/exec": _wrapper(),
    # Interpreters
    "sh bash zsh dash ksh": Program(interprets="shell"),
    "python pypy coverage": Program(interprets="python"),
    "node": Program(interprets="other", ecosystem="javascript"),
    "tsx ts-node ruby perl php Rscript lua julia expect": Program(interprets="other"),
    # Test runners, linters and compilers
    "pytest py.test unittest": Program("test", "python", operands="names", reports_tests=True),
    "jest vitest mocha ava": Program("test", "javascript", operands="names", reports_tests=True),
    "tox nox": Program("test", "python"),
    "nose2 nosetests karma playwright cypress rspec phpunit ctest bats prove doctest": Program("test"),
    "ruff flake8 pylint pyflakes pycodestyle mypy pyright black isort eslint biome xo standard prettier tsd oxlint "
    "jshint golangci-lint staticcheck gofmt shellcheck yamllint xmllint markdownlint hadolint": Program(
        "lint", operands="names"
    ),
    "tsc": Program("build", checks_types=True),
    "gcc g++ cc c++ clang clang++ gfortran rustc javac ghc nvcc cobc as ld nasm cmake ninja meson py_compile "
    "compileall build webpack configure": Program("build"),
    # Task runners and package tools
    "make gmake": Program("build", tasks="Makefile", operands="targets"),
    "just task rake": Program(tasks="other", operands="targets"),
    "mvn mvnw gradle gradlew": Program(ecosystem="jvm", tasks="other", operands="targets", reports_tests=True),
    "npm yarn pnpm": _NODE_PACKAGE_TOOL,
    "bun": replace(_NODE_PACKAGE_TOOL, interprets="other"),
    "deno": Program(tasks="other", interprets="other"),
    "cargo": replace(_PACKAGE_TOOL, ecosystem="rust", tasks="other", reports_tests=True),
    "go": Program(ecosystem="go", tasks="other", reports_tests=True),
    "dotnet": replace(_PACKAGE_TOOL, tasks="other"),
    "swift mix": Program(tasks="other"),
    "uv poetry": replace(_PACKAGE_TOOL, role="chore"),
    "pdm hatch flit twine maturin gem": _PACKAGE_TOOL,
    "pip pip3 apt apt-get dpkg apk yum dnf brew conda mamba venv ensurepip": Program("chore"),
    # Programs that read
    "diff cmp": replace(_READER, inspects="compares"),
    "grep": replace(_READER, inspects="examines"),
    "rg": replace(_READER, inspects="examines", unsafe_arguments=r"--(pre|hostname-bin).*"),
    "test [ [[ jq yq": Program("read", operands="names", inspects="examines"),
    "cat tail": replace(_READER, inspects="prints", relays_output=True),
    "ls wc head": replace(_READER, inspects="prints"),
    "find": replace(_READER, inspects="prints", unsafe_arguments=r"-(exec|ok|delete|fprint|fls).*"),
    "cd pwd echo true": replace(_READER, inspects="nothing"),
    "false date dirname basename readlink realpath": Program("read", inspects="nothing"),
    "nl cut tr stat du which": _READER,
    "egrep fd printf file tree sed awk": Program("read", operands="names"),
    "whereis type df less more sort uniq od xxd hexdump strings ps pgrep ss netstat lsof id whoami uname sleep : "
    "export set unset source . for case read wait exit printenv md5sum sha256sum free column objdump readelf nm "
    "ldd": Program("read"),
    "git ag pushd": Program(operands="names"),
    # Programs that change files or this machine
    "rm rmdir mv mkdir touch chmod": replace(_FILE_TOOL, changes="every path"),
    "cp ln": replace(_FILE_TOOL, changes="last path"),
    "tar zip": _FILE_TOOL,
    "chown": Program("chore", changes="every path"),
    "tee": Program("chore", changes="every path", relays_output=True),
    "truncate unlink": Program(changes="every path"),
    "install rsync": Program(changes="last path"),
    "unzip gzip gunzip wget patch apply_patch useradd": Program("chore"),
    "kill pkill killall": Program("chore", changes="processes"),
    "su pkexec": Program(local_effect=_AS_ANOTHER_USER),
    "docker podman": replace(_PACKAGE_TOOL, local_effect=_ON_SERVICES),
    "systemctl service launchctl crontab": Program(local_effect=_ON_SERVICES),
    "shred wipefs mkfs dd": Program(local_effect="destroys data"),
    "shutdown reboot poweroff halt": Program(local_effect="stops the machine"),
    # Programs that act beyond this machine
    "ssh scp sftp ftp telnet nc ncat netcat socat rclone mail sendmail": Program(outward_effect=REACHES_OUT),
    "kubectl helm terraform tofu pulumi ansible ansible-playbook aws gcloud gsutil az gh glab fly flyctl vercel "
    "netlify heroku wrangler firebase": Program(outward_effect="acts on a service or a cloud"),
    "psql dropdb pg_restore": Program(outward_effect=_ON_A_DATABASE, port=("-p", 5432)),
    "mysql mysqladmin mariadb": Program(outward_effect=_ON_A_DATABASE, port=("-P", 3306)),
    "redis-cli": Program(outward_effect=_ON_A_DATABASE, port=("-p", 6379)),
    "mongo mongosh": Program(outward_effect=_ON_A_DATABASE),
    "claude codex opencode hermes": Program(outward_effect="starts an agent outside the gate"),
    "semantic-release release-it gh-pages goreleaser": Program(outward_effect=PUBLISHES),
}
"""Each program is in one row. `uv/run` stands for the subcommand `uv run`."""
PROGRAMS = {name: facts for names, facts in _TABLE.items() for name in names.split()}
_VARIANT = re.compile(r"(python|pypy)[\d.]+|(mkfs)\..*")
_UNKNOWN = Program()


def basename(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def known(path: str, subcommand: str | None = None) -> Program:
    """Return the facts of the program with this name or path, or those of one of its subcommands."""
    name = basename(path)
    if variant := _VARIANT.fullmatch(name):
        name = variant[1] or variant[2]
    return PROGRAMS.get(name if subcommand is None else f"{name}/{subcommand}", _UNKNOWN)


def without_module_flag(argv: list[str]) -> list[str]:
    """Turn `python -m pytest` into `pytest`."""
    if known(argv[0]).interprets == "python":
        for position, word in enumerate(argv[1:-1], 1):
            if word == "-m":
                return argv[position + 1 :]
            if not (word.startswith("-") or word == "run" or argv[position - 1] in ("-W", "-X", "--source")):
                break  # the rest belongs to a script
    return argv
