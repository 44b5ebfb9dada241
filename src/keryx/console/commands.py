"""Naming a button where one of the hub's messages gives a terminal command that does the same."""

import re

from markupsafe import Markup, escape

_CONTROLS = "/tasks/{id}#controls"
_BUTTONS: dict[str, tuple[str, str | None]] = {  # by the command's words; a flag that tells two apart comes last
    "accept": ("Accept", _CONTROLS),
    "action": ("the action", "/actions/{id}"),
    "apply": ("Apply", _CONTROLS),
    "approve": ("Approve", None),
    "approve|reject": ("Approve or reject it", None),
    "budget": ("Set the budget", _CONTROLS),
    "cancel": ("Cancel", _CONTROLS),
    "diff": ("the change", "/tasks/{id}/change"),
    "health": ("Machines", "/machines"),
    "inbox": ("the inbox", "/inbox"),
    "land": ("Land", _CONTROLS),
    "pause": ("Pause", _CONTROLS),
    "recheck --approve": ("Approve the changed tests", _CONTROLS),
    "recheck --strike": ("Strike", "/tasks/{id}#requirements"),
    "recheck": ("Check again", _CONTROLS),
    "reject": ("Reject", None),
    "replan": ("Plan again", _CONTROLS),
    "reply": ("Reply", _CONTROLS),
    "resume": ("Resume", _CONTROLS),
    "retry": ("Retry", _CONTROLS),
    "satellites authority": ("Machines", "/machines"),
    "settle": ("the action's buttons", "/actions/{id}"),
    "start": ("Start", _CONTROLS),
    "token list": ("Admin", "/admin/tokens"),
    "watch": ("its page", "/tasks/{id}"),
    "why": ("its page", "/tasks/{id}"),
}
_FIELDS = {
    "--branch": "“On a branch of its own”",
    "--check": "the field “Checks”",
    "--examiner": "the field “Examiner”",
    "--onto": "“Onto another branch”",
    "--require no-regression": "“Only that nothing breaks”, under “Check it again”",
    "--with-exam": "the examiner's tests",
}
# A message quotes a command in backticks, ends a line with one after a colon or "See", or advises a flag.
_CODE = re.compile(
    r"(\brun )?`([^`\n]+)`|(?:(?<=: )|(?<=See ))(keryx [^`\n]+)$"
    rf"|(?:(?<=with )|(?<=without )|(?<=use ))({'|'.join(_FIELDS)})(?![\w-])(?: \"COMMAND\")?",
    re.MULTILINE,
)
_BEYOND_A_BUTTON = re.compile(r" (--force|--to|\|)( |$)")
_ID = re.compile(r"(?<= )[0-9a-f]{12,32}\b")


def with_buttons(message: str) -> Markup:
    """Escape a message. What is in backticks becomes code, and a command becomes the name of its button."""
    parts, end = list[str](), 0
    for found in _CODE.finditer(message):
        verb, code = found[1] or "", found[2] or found[3] or found[4]
        button = _button(code)
        shown = (verb and "choose ") + button if button else verb + Markup("<code>{}</code>").format(code)
        parts += [escape(message[end : found.start()]), shown]
        end = found.end()
    return Markup("").join([*parts, message[end:]])


def _button(command: str) -> Markup | None:
    if _BEYOND_A_BUTTON.search(command):
        return None
    if field := _FIELDS.get(command):
        return escape(field)
    for words, (label, path) in _BUTTONS.items():
        verb, _, flag = words.partition(" --")
        if f"{command} ".startswith(f"keryx {verb} ") and (not flag or f" --{flag}" in command):
            subject = _ID.search(command)
            if path is None or ("{id}" in path and not subject):
                return Markup("<strong>{}</strong>").format(label)
            return Markup('<a href="{}">{}</a>').format(path.format(id=subject and subject[0]), label)
    return None
