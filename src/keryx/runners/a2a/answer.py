"""What a peer returned, and what Keryx remembers of the conversation."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from a2a.helpers import get_data_parts
from a2a.types import Message, Part, Task

from keryx.core.files import write_atomically
from keryx.core.records import Record

THREAD_FILE = "a2a.json"


@dataclass
class Answer:
    texts: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    """By the names that the peer gave them, which are yet to be checked."""

    @classmethod
    def of(cls, reply: Task | Message) -> Self:
        answer = cls()
        if isinstance(reply, Message):
            answer._take(list(reply.parts), "")
            return answer
        for artifact in reply.artifacts:
            answer._take(list(artifact.parts), artifact.name, between="")  # its parts are often streamed chunks
        answer._take(list(reply.status.message.parts), "")
        return answer

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, map(str.strip, self.texts)))

    def _take(self, parts: list[Part], name: str, between: str = "\n") -> None:
        """Parts under one name are the chunks of one file. It replaces an earlier artifact's file of that name."""
        words: list[str] = []
        chunks: dict[str, list[bytes]] = {}
        for part in parts:
            name = part.filename or name
            if part.HasField("url"):
                words.append(f"\n[Not fetched: {name or 'a file'} at {part.url}]\n")
            elif part.HasField("raw"):
                chunks.setdefault(name, []).append(part.raw)
            else:
                text = json.dumps(get_data_parts([part])[0]) + "\n" if part.HasField("data") else part.text
                if part.filename or name in chunks:
                    chunks.setdefault(name, []).append(text.encode())
                else:
                    words.append(text)
        self.texts.append(between.join(words))
        self.files |= {each: b"".join(content) for each, content in chunks.items()}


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
