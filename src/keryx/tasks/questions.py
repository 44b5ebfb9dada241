"""Finding the question with which an agent ends its turn."""

import re

from keryx.core.records import shorten

_QUOTED = re.compile(r"`[^`\n]*`|\"[^\"\n]*\"|\u201c[^\u201d\n]*\u201d|(?<!\w)'[^'\n]*'(?!\w)")
_CODE = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_ASKS = re.compile(
    r"(?<![\s?])[?\u061f][*_)\]]*(?:$|\s+(?=[A-Z(]))|\s\?$|\uff1f"
    r"|\b(?i:please (?:confirm|clarify|specify|choose|tell me|provide)|let me know (?:which|whether))\b",
    re.MULTILINE,
)
_LIST_ITEM = re.compile(r"\s*(?:[-*+•]|\**\(?\w{1,2}[.)]|\**Option \w)", re.IGNORECASE)
_OFFER = re.compile(
    r"\b(?:(?:like|want) me to|(?:shall|should) I) (?:(?:also|go ahead|commit|open|push|create a)\b)"
    r"|\b(?:like|want) me to(?!.* or )|\b(?:anything else|need anything)\b",
    re.IGNORECASE,
)
_AFTERWORD_CHARACTERS = 200


def question_in(report: str, *, may_be_done: bool) -> str | None:
    """Return a report's closing words if they ask for an answer.

    If the work may be done, an offer to do more does not count.
    """
    paragraphs = [each.strip() for each in re.split(r"\n\s*\n", _CODE.sub("", report)) if each.strip()]
    afterword = 0
    for position in reversed(range(len(paragraphs))):
        words = _QUOTED.sub("x", paragraphs[position])
        if _ASKS.search(words):
            is_an_offer = may_be_done and _OFFER.search(words)
            return None if is_an_offer else shorten("\n\n".join(paragraphs[position:]), 1_500)
        # The choices may follow the question, and so may a few words such as "I will go on when you answer."
        afterword += 0 if _LIST_ITEM.match(words) else len(paragraphs[position])
        if afterword > _AFTERWORD_CHARACTERS:
            break
    return None
