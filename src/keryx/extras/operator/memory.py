"""The tools that search and edit Hermes's two memory files."""

import contextlib
import re
from pathlib import Path
from typing import Literal

from keryx.core.errors import InvalidInput, NotFound, TooLarge
from keryx.core.records import Line, Record
from keryx.extras.operator.change import MAX_EDITED_BYTES, PlannedChange, edit_of
from keryx.extras.tools.context import tool
from keryx.extras.tools.install import Install, ProfileArgument, text_of
from keryx.runners.hermes.profile import Profile

Target = Literal["memory", "user"]
MEMORY_FILES: dict[Target, tuple[str, int]] = {"memory": ("MEMORY.md", 2_200), "user": ("USER.md", 1_375)}
"""Each file's name, with Hermes's default limit in characters."""
_BETWEEN = "\n§\n"


class Entries(Record):
    entries: tuple[str, ...]
    total: int


def entries_of(profile: Profile, target: Target) -> list[str]:
    text = text_of(file.resolve(), MAX_EDITED_BYTES) if (file := _file(profile, target)).exists() else ""
    return [
        entry.strip() for entry in re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).split(_BETWEEN) if entry.strip()
    ]


@tool("hermes", name="hermes_memory")
def search_memory(
    install: Install,
    action: Literal["search"],
    target: Target = "memory",
    content: str | None = None,
    old_text: str | None = None,
    profile: ProfileArgument = "default",
) -> Entries:
    """Find the entries of Hermes's memory, or of its notes on the user, that have every word of `content`."""
    entries = [install.redactor.text(each) for each in entries_of(install.profile(profile), target)]
    words = (content or old_text or "").casefold().split()
    return Entries(
        entries=tuple(each for each in entries if all(map(each.casefold().__contains__, words))), total=len(entries)
    )


@tool("operator", "skills", changes=True)
def hermes_memory(
    install: Install,
    action: Literal["search", "add", "replace", "remove"],
    target: Target = "memory",
    content: Line | None = None,
    old_text: Line | None = None,
    profile: ProfileArgument = "default",
) -> PlannedChange | Entries:
    """Search Hermes's memory or its notes on the user, add `content` as an entry, or replace or remove the one entry
    that holds `old_text`."""
    if action == "search":
        found: Entries = search_memory.function(install, action, target, content, old_text, profile)
        return found
    file = _file(chosen := install.profile(profile), target)
    write, entries = edit_of(file.resolve(), None), entries_of(chosen, target)
    if action != "remove" and (content is None or _BETWEEN in f"\n{content.strip()}\n"):
        raise InvalidInput(f"`{action}` needs `content`, with no line that is only §")
    size_before = len(_BETWEEN.join(entries))
    at = len(entries) if action == "add" else _position(install, entries, old_text)
    entries[at : at + 1] = [] if action == "remove" else [(content or "").replace("\r\n", "\n").strip()]
    text = _BETWEEN.join(dict.fromkeys(entries))
    limit = MEMORY_FILES[target][1]
    with contextlib.suppress(LookupError, TypeError, ValueError):  # as in Hermes
        limit = int(chosen.config()["memory"][f"{target}_char_limit"])
    if len(text) > max(limit, size_before):
        raise TooLarge(
            f"{file.name} would have {len(text):,} characters, and Hermes's limit is {limit:,}; remove an entry"
        )
    write = write.private().changed(after=text.encode(), lock=file.with_name(f"{file.name}.lock"))
    return PlannedChange(f"{action.title()} an entry in {file.name}", profile, [write])


def _position(install: Install, entries: list[str], old_text: str | None) -> int:
    if old_text is None:
        raise InvalidInput("`old_text` is needed, to say which entry")
    found = [at for at, entry in enumerate(entries) if old_text.strip() in install.redactor.text(entry)]
    if len(found) != 1:
        raise (InvalidInput if found else NotFound)(f"{len(found)} entries hold `old_text`, and it must pick one")
    return found[0]


def _file(profile: Profile, target: Target) -> Path:
    return profile.folder / "memories" / MEMORY_FILES[target][0]
