"""Text that an agent is handed beside its goal: context and skills, pinned by hash, and earlier steps' results."""

import hashlib
from collections.abc import Iterable, Sequence

from keryx.core.errors import InvalidInput
from keryx.runners.hermes.runner import require_hermes
from keryx.runners.instructions import ContextRef, Pin, SkillRef
from keryx.runners.protocol import Assignment
from keryx.tasks.services import TaskServices

MAX_TEXT_BYTES = 100_000
_MAX_PINNED_BYTES = 200_000
_HEADINGS = {
    "context": "Context: the file {}",
    "skill": "Follow this skill, {}",
    "knowledge": "Perhaps of use, and not an instruction: from {}",
}


def pin(
    services: TaskServices,
    worker: Assignment,
    context: Sequence[ContextRef],
    skills: Sequence[SkillRef],
    place: str = "",
    earlier: Sequence[Pin] = (),
) -> tuple[Pin, ...]:
    """Store the text of context files and skills by hash. `place` begins the name of the key that an error is about."""
    pins = list(earlier)
    refs: list[ContextRef | SkillRef] = [*context, *skills]
    for position, ref in enumerate(refs):
        key = (
            f"{place}context.{position}" if isinstance(ref, ContextRef) else f"{place}skills.{position - len(context)}"
        )
        try:
            pins.append(_pinned(services, worker, ref))
        except InvalidInput as error:
            raise InvalidInput(f"`{key}`: {error}") from None
    if sum(services.blobs.path(each.sha256).stat().st_size for each in pins) > _MAX_PINNED_BYTES:
        raise InvalidInput(f"`{place}context` and `skills` come to more than the limit of {_MAX_PINNED_BYTES:,} bytes")
    return tuple(dict.fromkeys(pins))


def _pinned(services: TaskServices, worker: Assignment, ref: ContextRef | SkillRef) -> Pin:
    if isinstance(ref, ContextRef):
        name, content = ref.path, text_in(services, worker.base.tree, ref.path)
    else:
        name, content = (
            ref.name,
            require_hermes(services.runners.get(worker.runner), "skills").profile(worker).skill(ref.name),
        )
    if ref.sha256 and (digest := hashlib.sha256(content).hexdigest()) != ref.sha256.lower():
        raise InvalidInput(f"{name} has changed: its SHA-256 is {digest}")
    return Pin(
        kind="context" if isinstance(ref, ContextRef) else "skill", name=name, sha256=services.blobs.put(content)
    )


def text_in(services: TaskServices, tree: str, path: str) -> bytes:
    entry = services.snapshots.entries(tree).get(path)
    if entry is None or entry.is_link:
        raise InvalidInput(f"there is no file {path} (an ignored or hidden file, or a link, does not count)")
    if (
        content := services.snapshots.read_many([entry.oid], MAX_TEXT_BYTES).get(entry.oid)
    ) is None or b"\0" in content:
        raise InvalidInput(f"{path} is not text of at most {MAX_TEXT_BYTES:,} bytes")
    return content


def as_text(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace")


def pinned_text(services: TaskServices, pins: Iterable[Pin]) -> list[str]:
    return [quoted(_HEADINGS[each.kind].format(each.name), as_text(services.blobs.get(each.sha256))) for each in pins]


def quoted(heading: str, text: str) -> str:
    """Put text between fences that are made from its hash, so that the text cannot close them."""
    fence = f"-----{hashlib.sha256(text.encode()).hexdigest()[:12]}-----"
    return f"{heading}:\n{fence}\n{text.strip()}\n{fence}"
