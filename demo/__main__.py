"""Keryx's main job with no API key: real Hermes Agent, on a model that plays a script."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.machine import KERYX, Machine, git, repository, terminal
from tests.support.scripted_model import ScriptedModel

PROJECT = {
    "table.py": """\
def to_text(rows):
    return "\\n".join(" ".join(row) for row in rows)
""",
    "test_table.py": """\
import table


def test_text_has_a_line_for_each_row():
    assert table.to_text([["a", "b"], ["c"]]) == "a b\\nc"
""",
}
IDENTITY = {"user.name": "Demo", "user.email": "demo@localhost", "commit.gpgSign": "false"}
STUB = """

def to_csv(rows):
    return ""  # TODO
"""
REAL = """

def to_csv(rows):
    csv.writer(file := io.StringIO(), lineterminator="\\n").writerows(rows)
    return file.getvalue()
"""
TEST = """

def test_csv_quotes_commas():
    assert table.to_csv([["a", "b,c"]]) == 'a,"b,c"\\n'
"""


def write(path: str, content: str) -> dict[str, object]:
    return {"tool": "write_file", "args": {"path": path, "content": content}}


TURNS = [
    [
        write("table.py", PROJECT["table.py"] + STUB),
        terminal("pytest -q"),
        {"say": "Implemented CSV export. All tests pass."},
    ],
    [
        write("table.py", "import csv\nimport io\n\n\n" + PROJECT["table.py"] + REAL),
        write("test_table.py", PROJECT["test_table.py"] + TEST),
        terminal("pytest -q"),
        {"say": "to_csv() now uses the csv module, and has a test. Both tests pass."},
    ],
]


def main() -> int:
    print("This is real Hermes Agent on a SCRIPTED model. The script has it hand in a stub, then do the work.")
    with tempfile.TemporaryDirectory(prefix="keryx-demo-") as folder:
        machine = Machine(Path(folder).resolve())
        ScriptedModel(default=TURNS).in_background().write_hermes_home(machine.hermes_home)
        project = repository(machine.root / "project", PROJECT)
        git(project, "branch", "--move", "main")
        for key, value in IDENTITY.items():
            git(project, "config", key, value)

        def run(program: str, *arguments: str) -> int:
            print("\n$", Path(program).name, *(f'"{word}"' if " " in word else word for word in arguments), flush=True)
            return subprocess.run([program, *arguments], cwd=project, env=machine.env | {"GIT_PAGER": "cat"}).returncode

        try:
            if status := run(KERYX, "run", "Add CSV export to table.py", "--check", "pytest -q"):
                return status
            return run(KERYX, "land", machine.json("tasks")[0]["id"]) or run("git", "show")
        finally:
            machine.stop()


sys.exit(main())
