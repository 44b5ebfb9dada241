"""Making a check run only some of its tests, and none of its linters, without changing its command.

A runner that cannot be told runs all its tests, which is slower but gives the same answer.
"""

import json
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_MAX_CHARACTERS = 60_000  # a variable holds 128 kB
_CARGO_NAME = re.compile(r"::(?:\S+ - )?(\S+)")
_CARGO = """\
#!/bin/sh
PATH=${{PATH#*{folder}:}}
case $1 in
fmt | clippy) exit 0 ;;
test) case " $* " in *" -- "*) exec cargo "$@" {names} ;; esac; exec cargo "$@" -- {names} ;;
esac
exec cargo "$@"
"""


@dataclass(frozen=True)
class Selection:
    """The tests to run and the linters to skip. With neither tests nor files, all tests run."""

    tests: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()
    """For runners that select by file, and for all if no test is named."""
    linters: frozenset[str] = frozenset()
    """The programs to skip."""

    @classmethod
    def of(cls, tests: Iterable[str], more_files: Iterable[str] = ()) -> Self:
        """Select these tests, and the files that their names begin with."""
        names = frozenset(tests)
        return cls(names, frozenset({*more_files, *(file_of(name) for name in names if file_of(name) != name)}))

    def __bool__(self) -> bool:
        return bool(self.tests or self.files)

    def has(self, test: str) -> bool:
        return test.partition("[")[0] in self.tests if self.tests else file_of(test) in self.files

    def environment(self) -> dict[str, str]:
        """Return the variables to add to those that ask for a report."""
        env = {"KERYX_SKIP": " ".join(["-", *sorted(self.linters)]), "KERYX_TRIAL": "1", "GOFLAGS": "-vet=off"}
        tests = sorted({name.partition("[")[0] for name in self.tests})
        selected = json.dumps({"tests": tests, "files": sorted(self.files)})
        if not self or len(selected) > _MAX_CHARACTERS:
            return env
        env |= {"KERYX_SELECT": selected, "PYTEST_ADDOPTS": "-p keryx_select"}
        in_go = [re.search(r"::((?:Test|Example|Fuzz)\w*)(/|$)", name) for name in tests]
        if names := sorted({found[1] for found in in_go if found}):
            env["GOFLAGS"] += f" -run=^({'|'.join(names)})$"
        return env

    def write_programs(self, folder: Path, seen_at: Path, *, has_cargo: bool) -> None:
        """Fill a folder for the front of the PATH. Cargo takes the names of tests only as arguments."""
        names = sorted({found[1] for name in self.tests if (found := _CARGO_NAME.search(name))})
        given = shlex.join(names) if len("".join(names)) < _MAX_CHARACTERS else ""
        scripts = dict.fromkeys(self.linters, "#!/bin/sh\n")
        scripts |= {"cargo": _CARGO.format(folder=shlex.quote(str(seen_at)), names=given)} if has_cargo else {}
        folder.mkdir()
        for name, script in scripts.items():
            (folder / name).write_text(script)
            (folder / name).chmod(0o755)


def file_of(test: str) -> str:
    """Return the file part of a test's name, as pytest and the JavaScript runners write it."""
    return re.split("::| > ", test)[0]
