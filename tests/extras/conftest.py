import os
import shutil
import subprocess

import pytest

from tests.support.machine import HERMES, require
from tests.support.operator import Operator, database


@pytest.fixture
def op(desk, model, tmp_path):
    return Operator(desk, model, tmp_path)


@pytest.fixture(scope="session")
def _empty_state(tmp_path_factory):
    require(None if HERMES else "hermes is not installed")
    home = tmp_path_factory.mktemp("state")
    subprocess.run(
        [HERMES, "sessions", "list"], env=os.environ | {"HERMES_HOME": str(home)}, check=True, capture_output=True
    )
    with database(home / "state.db") as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return home / "state.db"


@pytest.fixture
def state(op, _empty_state):
    """The default profile's state.db, as Hermes makes it."""
    return shutil.copy(_empty_state, op.home / "state.db")
