"""Finding the question with which an agent ends its turn."""

import re

from keryx.model.record import shorten

_CODE = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_ASKS = re.compile(
    r"[?\uff1f\u061f][*_\"')\]]*(?:\s|$)|[\uff1f]"
    r"|\b(?:please (?:confirm|clarify|specify|choose|tell me|provide)|let me know (?:which|whether|what|how))\b",
    re.IGNORECASE,
)
_LIST_ITEM = re.compile(r"\s*(?:[-*+•]|\**\(?\w{1,2}[.)]|\**Option \w)", re.IGNORECASE)
_OFFER = re.compile(
    r"\b(?:(?:like|want) me to|(?:shall|should) I (?:also|go ahead|commit|open)|anything else|need anything)\b",
    re.IGNORECASE,
)
_SIGN_OFF_CHARACTERS = 160


def question_in(report: str, *, has_changed_files: bool) -> str | None:
    """The closing words, if they ask for an answer. After work was done, an offer to do more needs none."""
    paragraphs = [each.strip() for each in re.split(r"\n\s*\n", _CODE.sub("", report)) if each.strip()]
    closing: list[str] = []
    while paragraphs:
        closing.insert(0, paragraph := paragraphs.pop())
        if _ASKS.search(paragraph):
            is_an_offer = has_changed_files and _OFFER.search(paragraph) and " or " not in paragraph
            return None if is_an_offer else shorten("\n\n".join(closing), 1_500)
        # The choices may follow the question, and so may one short line such as "I will go on when you answer."
        if not (_LIST_ITEM.match(paragraph) or (len(closing) == 1 and len(paragraph) <= _SIGN_OFF_CHARACTERS)):
            return None
    return None
