"""How a Hermes is installed, and what it needs in order to start in a sandbox and a new home.

Hermes's install script puts a checkout, a Python and the libraries under the user's Hermes home, and the launcher
finds them through HERMES_HOME. A plain virtual environment needs only its own folders.
"""

import ast
import contextlib
import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from keryx.core.errors import Unavailable
from keryx.sandbox.launch import Mount
from keryx.sandbox.toolchains import program_mounts

_CHECKOUT = re.compile(r"""sys\.path\.insert\(0, ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\)""")


@dataclass(frozen=True)
class _Runtime:
    python: Path
    checkout: Path
    tools: Path
    """The installer's store of programs, that Python among them."""

    def records(self) -> list[Path]:
        """Return the installer's records, each of which names the libraries of one checkout."""
        return sorted(self.tools.parent.glob("installs/*/facts.json"))


@dataclass(frozen=True)
class Installation:
    program: Path
    runtime: _Runtime | None
    """None unless Hermes's install script made it."""

    @classmethod
    def of(cls, program: Path, hermes_root: Path) -> "Installation":
        runtime = _runtime(program, hermes_root, program.stat().st_mtime_ns)
        if runtime and not runtime.python.exists():  # an update replaced its Python
            _runtime.cache_clear()
            runtime = _runtime(program, hermes_root, program.stat().st_mtime_ns)
        return cls(program, runtime)

    def stamp(self) -> str:
        """Return a text that changes when Hermes is updated."""
        files = [self.program, *(self.runtime.records() if self.runtime else ())]
        return str([(str(file), file.stat().st_mtime_ns) for file in files])

    def mounts(self, scratch: Path) -> list[Mount]:
        """Return mounts for all that Hermes reads, and for nothing else of the Hermes home that may hold it."""
        paths, covered = list(program_mounts(self.program)), []
        if runtime := self.runtime:
            paths += [runtime.checkout, runtime.tools, *program_mounts(runtime.python)]
            # Not an environment's parent: Hermes would write a lease there.
            paths += filter(None, map(_environment, runtime.records()))
            if (secrets := runtime.checkout / ".env").is_file():
                (empty := scratch / "empty").touch()
                covered = [Mount(empty, secrets)]
        return [*map(Mount.read, paths), *covered]

    def link_into(self, home: Path) -> None:
        """Let Hermes find its Python and its libraries from `home`. It locks the records, so those are copies."""
        if self.runtime is None:
            return
        if not os.path.lexists(home / "tools"):
            (home / "tools").symlink_to(self.runtime.tools)
        if not os.path.lexists(home / "installs"):
            for record in self.runtime.records():
                (folder := home / "installs" / record.parent.name).mkdir(parents=True)
                shutil.copy(record, folder)
                (folder / "environments").symlink_to(record.with_name("environments"))

    @property
    def env(self) -> dict[str, str]:
        """The variables that keep the launcher from updating Hermes first."""
        return {"HERMES_DISABLE_LAZY_INSTALLS": "1"} if self.runtime else {}


@lru_cache(maxsize=8)
def _runtime(program: Path, hermes_root: Path, _stamp: int) -> _Runtime | None:
    """Ask a launcher, which is a shell script, for the command that it stands for."""
    with program.open("rb") as file:
        if not re.match(rb"#!.*\b(ba)?sh\b(?!\n'''exec')", file.read(200)):  # uv begins some Python scripts so
            return None
    try:
        env = os.environ | {"HERMES_HOME": str(hermes_root)}
        argv = [str(program), "--print-runtime-command"]
        done = subprocess.run(argv, env=env, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except subprocess.TimeoutExpired:
        raise Unavailable(f"`{program} --print-runtime-command` did not end within a minute") from None
    with contextlib.suppress(ValueError, TypeError, StopIteration):  # a wrapper of the user's own
        python, *words = json.loads(done.stdout)
        if named := _CHECKOUT.search(" ".join(words)):
            tools = next(folder for folder in Path(python).parents if (folder / "facts.json").is_file())
            return _Runtime(Path(python), Path(ast.literal_eval(named[1])), tools)
    return None


def _environment(record: Path) -> Path | None:
    try:
        named = (
            json.loads(record.read_text(encoding="utf-8-sig")).get("packages", {}).get("venv", {}).get("environment")
        )
        return Path(named) if named else None
    except (ValueError, AttributeError, TypeError):
        raise Unavailable(f"Hermes's record {record} cannot be read; run `hermes pm repair`") from None
