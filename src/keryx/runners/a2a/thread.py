"""What Keryx remembers of a conversation with a peer. It is apart from the exchange, which loads the SDK."""

from pathlib import Path
from typing import Self

from keryx.core.files import write_atomically
from keryx.core.records import Record

THREAD_FILE = "a2a.json"


class Thread(Record):
    url: str
    token_env: str | None
    has_sent: bool = False
    """A message may have reached the peer. This is stored before the message goes."""
    context_id: str = ""
    """The peer's name for the conversation."""
    task_id: str = ""
    """The peer's task that was last seen unfinished."""
    is_followed: bool = False
    """A turn is waiting for that task. Still true only after a crash."""

    @classmethod
    def load(cls, root: Path) -> Self | None:
        file = root / THREAD_FILE
        return cls.model_validate_json(file.read_bytes()) if file.exists() else None

    def save(self, root: Path) -> None:
        write_atomically(root / THREAD_FILE, self.model_dump_json().encode())
