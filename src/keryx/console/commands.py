"""Naming a button where one of the hub's messages gives a terminal command that does the same.

Messages also carry other people's words. So what they quote is left alone, and only a whole command is replaced.
"""

import re

from markupsafe import Markup, escape

_CONTROLS = "/tasks/{id}#controls"
_BUDGET_FLAGS = r"( --project \S+)? (--allow-unknown|with a higher --usd, --tokens or --minutes)"
_BUTTONS: dict[str, tuple[str, str | None]] = {  # by a pattern of all that follows `keryx`, without the id
    "accept": ("Accept", _CONTROLS),
    "action": ("the action", "/actions/{id}"),
    "apply": ("Apply", _CONTROLS),
    "approve": ("Approve", None),
    r"approve\|reject": ("Approve or reject it", None),
    f"budget{_BUDGET_FLAGS}": ("Set the budget", _CONTROLS),
    "diff": ("the change", "/tasks/{id}/change"),
    "health": ("Machines", "/machines"),
    "inbox": ("the inbox", "/inbox"),
    "recheck": ("Check again", _CONTROLS),
    "recheck --approve": ("Approve the changed tests", _CONTROLS),
    "replan": ("Plan again", _CONTROLS),
    r'reply( "\.\.\.")?': ("Reply", _CONTROLS),
    "resume": ("Resume", _CONTROLS),
    "retry": ("Retry", _CONTROLS),
    r"satellites authority \S+ \w+": ("Machines", "/machines"),
    r"settle( succeeded\|failed)?": ("the action's buttons", "/actions/{id}"),
    "start": ("Start", _CONTROLS),
    "task|watch|why": ("its page", "/tasks/{id}"),
    "token list": ("Admin", "/admin/tokens"),
}
_FLAG_ADVICE = {
    'one with --check "COMMAND"': "one in the field “Checks”",
    "one with --check": "one in the field “Checks”",
    "with --examiner": "in the field “Examiner”",
    "with --onto": "in the field “Onto another branch”",
    "use --branch alone": "land it “On a branch of its own”",
    "without --with-exam": "without the examiner's tests",
    "use `--require no-regression`": "choose “Only that nothing breaks”, under “Check it again”",
}
_PARTS = re.compile(
    r'(?P<quotation>".*"|\AThe agent asks: (?s:.*(?=\nTo answer: )|.*))'
    rf"|\b(?P<advice>{'|'.join(map(re.escape, _FLAG_ADVICE))})(?![\w-])"
    r"|(?P<run>\brun )?`(?P<code>[^`\n]+)`"
    r"|(?:(?<=: )|(?<=See ))(?P<line>keryx [^`\n]+)$",
    re.MULTILINE,
)
_ID = re.compile(r" (?:([0-9a-f]{12,32})|ID)\b")


def with_code(text: str) -> Markup:
    """Escape text, with what is in backticks as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


def with_buttons(message: str) -> Markup:
    """Escape a message. What is in backticks becomes code, and a command becomes the name of its button."""
    parts, end = list[str](), 0
    for found in _PARTS.finditer(message):
        parts += [message[end : found.start()], _shown(found)]
        end = found.end()
    return Markup("").join([*parts, message[end:]])


def _shown(found: re.Match[str]) -> str:
    if found["quotation"]:
        return with_code(found["quotation"])
    if found["advice"]:
        return _FLAG_ADVICE[found["advice"]]
    verb, code = found["run"] or "", found["code"] or found["line"]
    button = _button(code)
    return (verb and "choose ") + button if button else verb + Markup("<code>{}</code>").format(code)


def _button(command: str) -> Markup | None:
    subject = (found := _ID.search(command)) and found[1]
    for pattern, (label, path) in _BUTTONS.items():
        if re.fullmatch(f"keryx (?:{pattern})", _ID.sub("", command, count=1)):
            if path is None or ("{id}" in path and not subject):
                return Markup("<strong>{}</strong>").format(label)
            return Markup('<a href="{}">{}</a>').format(path.format(id=subject), label)
    return None
