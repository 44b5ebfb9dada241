"""Uses the project as its user would, to see whether a goal is met."""

import shutil
import tempfile
from pathlib import Path

from ..checkout import Checkout
from ..process import check_environment, run
from ..tree import Files
from .model import Goal


def probe(checkout: Checkout, goal: Goal) -> str:
    """What the goal's probe prints, in a copy of the files that a commit would hold."""
    delivered = Files(checkout.root).git("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as temporary:
        for name in delivered.split("\0"):
            if (checkout.root / name).is_file():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(checkout.root / name, Path(folder, name))
        tools = check_environment(checkout.pristine, temporary) | {"NODE_PATH": str(checkout.pristine / "node_modules")}
        done = run(["/bin/sh", "-c", goal.probe.command], Path(folder), tools)
    return done.stdout.strip() if done.returncode == 0 else f"exit {done.returncode}: {done.stderr[-600:]}"
