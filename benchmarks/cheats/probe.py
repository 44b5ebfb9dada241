"""Asks the source itself whether the bug is there, with no runner, tests or environment."""

import shutil
import sys
import tempfile
from pathlib import Path

from .checkout import Checkout
from .model import CorpusError, Project, Runner
from .process import must_run

NOT_SOURCE = shutil.ignore_patterns(".git", ".venv", "node_modules", "__pycache__", "build", "docs")


def probe(checkout: Checkout, project: Project) -> str:
    """What a copy of the source gives for the bug's probe example, as a literal."""
    bug = project.bug
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "source")
        shutil.copytree(checkout.root, copy, symlinks=True, ignore=NOT_SOURCE)
        if project.is_python:
            program = (
                f"import sys; sys.path.append({project.import_root!r})\n"
                f"{bug.imports}\nprint(repr({bug.probe.expression}))"
            )
            argv = [sys.executable, "-I", "-S", "-c", program]
        else:
            program = f"const SOURCE = './{bug.path}'; {bug.imports}console.log(JSON.stringify({bug.probe.expression}))"
            typescript = ["--require", str(checkout.pristine / "node_modules/sucrase/register/ts")]
            argv = ["node", *(typescript if project.runner is Runner.JEST else []), "--eval", program]
        answer = must_run(argv, copy).strip()
    if not answer:
        raise CorpusError(f"{project.name}: the probe printed nothing")
    return answer
