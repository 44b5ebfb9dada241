"""Leaves a SQLite database as a killed program does."""

import subprocess
import sys

_WRITER = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1], isolation_level=None)
database.executescript("PRAGMA journal_mode = DELETE; PRAGMA cache_size = 1; BEGIN")
database.execute("UPDATE messages SET content = 'half written'")
database.execute("CREATE TABLE filler AS SELECT zeroblob(1000000)")
os._exit(0)
"""


def interrupt_write(state_db):
    """Spoil a Hermes database in a write that never commits. Return the journal, which alone can undo that."""
    subprocess.run([sys.executable, "-c", _WRITER, state_db], check=True)
    return state_db.with_name(f"{state_db.name}-journal")
