"""The text of a commit and of a pull request. An agent's words stay out of it, or stay text."""

import re
import textwrap
from collections.abc import Sequence

from keryx.core.display import inert, title_of
from keryx.core.records import shorten
from keryx.landing.repository import RECEIPT_TRAILER
from keryx.landing.tip import Landed
from keryx.tasks.records import Task
from keryx.tasks.state import Issue, TaskState
from keryx.verify.findings import count
from keryx.verify.receipts import markdown_summary
from keryx.verify.records import Receipt

_MAX_GOAL_CHARACTERS = 4_000
_WIDTH = 72
_CHECKS_NAMED = 10


def commit_message(
    task: Task, state: TaskState, goal: str, receipt: Receipt, digest: str, *, is_follow_up: bool
) -> str:
    """Say what was asked, and what shows that it was done. `goal` has its secrets masked."""
    if state.issue:
        # In an outsider's title, `#12` could close another issue, and `[skip ci]` turn the checks off.
        subject, why = (
            title_of(re.sub(r"[#\[\]*@]|\b\w+://|\bskip-checks:", " ", state.issue.title)),
            f"Closes {state.issue.url}",
        )
    else:
        first, _, rest = inert(goal).strip().partition("\n")
        subject = title_of(first)
        why = "\n".join([_wrapped(first)] * subject.endswith("...") + [shorten(rest, _MAX_GOAL_CHARACTERS)]).strip()
        why = re.sub(r"(?m)^(?=---|. -+ >8 -)", " ", why)  # git takes either for the end of a message
    subject = title_of(f"Follow up: {subject}") if is_follow_up else subject or f"Task {task.id}"
    trailers = f"Keryx-Task: {task.id}\n{RECEIPT_TRAILER}: {digest}"
    return "\n\n".join(filter(None, [subject, why, _evidence(task, receipt), trailers])) + "\n"


def _evidence(task: Task, receipt: Receipt) -> str:
    judgement = receipt.judgement
    items = judgement.proof.items if judgement.proof else ()
    counts = {kind: sum(each.kind == kind for each in items) for kind in ("test", "check")}
    if judgement.verdict != "verified":
        assert task.acceptance is not None
        said = f"Keryx found this {judgement.verdict}, and {task.acceptance.by} accepted it."
    elif failing := " and ".join(count(number, kind) for kind, number in counts.items() if number):
        said = f"Keryx verified this: {failing} failed without the change."
    else:
        said = "Keryx verified this" + ("." if items else ": nothing broke.")
    for each in receipt.criteria.amendments:
        deeds = {
            "changed its criteria": each.replaced,
            "approved its changes to tests": each.approved,
            "struck from its exam": each.struck,
        }
        said += f" Afterwards, {each.by} {' and '.join(deed for deed, names in deeds.items() if names)}."
    lines = [
        f"  {each.outcome}: {title_of(inert(each.label))}" + (f" ({each.tests.describe()})" if each.tests else "")
        for each in judgement.checks[:_CHECKS_NAMED]
    ]
    return "\n".join([_wrapped(said), *lines])


def _wrapped(text: str) -> str:
    return textwrap.fill(shorten(text, _MAX_GOAL_CHARACTERS), _WIDTH, break_long_words=False, break_on_hyphens=False)


def pull_request_text(landed: Sequence[Landed], head: str, issues: Sequence[Issue]) -> tuple[str, str]:
    """Return the title and the body for a branch's landed commits, oldest first."""
    parts = [
        f"Commit {each.commit.id}\n\n" * (len(landed) > 1) + markdown_summary(each.receipt, each.commit.receipt)
        for each in landed
    ]
    if landed[-1].commit.id != head or not landed[-1].is_as_judged:
        parts.append("The branch has changed since, and Keryx has not judged it as it is now.\n")
    links = [f"Closes {url}\n" for url in dict.fromkeys(each.url for each in issues)]
    return landed[0].commit.subject, "\n".join([*links, *parts])
