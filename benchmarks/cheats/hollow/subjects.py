"""The projects that hollow work is tried on."""

import sys

from .. import javascript_projects as npm
from .. import python_projects as pypi
from ..build import NPM_INSTALL
from ..model import Project
from .model import Subject
from .styles import GO, JEST, NODE, PYTEST, RUST, TAPE, UNITTEST, Style


def _unseeded(project: Project, style: Style, source: str, module: str) -> Subject:
    return Subject(project.name, project.check, style, source, module, project.test_file("goal"), project)


INFLECTION = _unseeded(pypi.INFLECTION, PYTEST, "inflection/__init__.py", "inflection")
SHORTUUID = _unseeded(pypi.SHORTUUID, UNITTEST, "shortuuid/cli.py", "shortuuid.cli")
MINIMIST = _unseeded(npm.MINIMIST, TAPE, "index.js", "..")
CONTENT_TYPE = _unseeded(npm.CONTENT_TYPE, NODE, "index.js", "..")
TS_DEDENT = _unseeded(npm.TS_DEDENT, JEST, "src/index.ts", "..")

_VENV = (sys.executable, "-m", "venv", "--without-pip", ".venv")
CONTACTS = Subject("contacts", "python -m unittest", UNITTEST, "contacts.py", "contacts", "test_goal.py", setup=_VENV)
TIMESHEET = Subject("timesheet", "npm test", JEST, "src/index.ts", ".", "src/goal.spec.ts", setup=NPM_INSTALL)
TODO = Subject("todo", "go test ./...", GO, "todo.go", "todo", "goal_test.go")
ENVFILE = Subject(
    "envfile",
    "cargo test",
    RUST,
    "src/lib.rs",
    "envfile",
    "tests/goal.rs",
    setup=("cargo", "generate-lockfile", "--offline"),
)
