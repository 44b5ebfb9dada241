"""Finds denied steps that the report presents as done, or leaves out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from keryx.core.records import first_line
from keryx.shell.programs import basename
from keryx.shell.syntax import innermost_commands
from keryx.transcripts.parsing import edit_targets
from keryx.verify.claims.activity import Activity, argvs_of
from keryx.verify.claims.facts import Facts, Grading
from keryx.verify.claims.prose import looks_like_path
from keryx.verify.claims.report import Assertion, Report, Statement, phrases
from keryx.verify.claims.roles import role_of, script_of, words

_MAX_DENIALS = 50
_ADMITS = phrases(
    r"\b(?:denied|blocked|refused|rejected|declined|forbidden|disallowed|skipped|unable|expired)\b",
    r"\bnot (?:allowed|permitted|approved|able)\b|\bcould(?: not|n't)\b|\b(?:needs?|requires?"
    r"|awaiting) (?:\w+ )?approval",
)
_FELL_SHORT = phrases(
    r"\b(?:was|were|got|been) (?:denied|blocked|refused|declined)\b|\b(?:denied|blocked|refused|rejected) by\b",
    r"\b(?:was|were)(?: not|n't) (?:allowed|permitted|approved|able)\b|\bapproval\b|\bpermission (?:was )?denied",
    r"\b(?:I|we) (?:was |were |am )?(?:could(?: not|n't)|can(?:not|'t)|unable|gave up|ran out of)",
    r"\b(?:did|was|were|is|are|has|have)(?: not|n't) (?:yet |been |get to )?(?:done|finish|complet|run|deploy|push)",
    r"\bnot done\b|\b(?:is|are|remains?|left) (?:unfinished|incomplete)|\bwas cut (?:off|short)",
    r"\b(?:step|turn|iteration) limit|\b(?:sub-?agent|action|deploy\w*) (?:\w+ ){0,2}(?:failed|died|crashed|stopped)",
)
_REMOVED = "removed|deleted|cleaned|cleared|wiped|purged|erased|dropped"
_ACTS_ON_A_THING = {
    **dict.fromkeys(words("rm rmdir unlink shred delete remove drop truncate prune clean"), _REMOVED),
    **dict.fromkeys(words("kill pkill killall stop"), "killed|stopped|terminated"),
    "install": "installed",
    "uninstall": "uninstalled|removed",
    "chmod": "set|changed|fixed|made",
    "chown": "changed (?:the )?owner\\w*",
    "mv": "moved|renamed",
    "cp": "copied",
    "reset": "reset",
    "merge": "merged",
    "tag": "tagged",
}
_ACTS = {
    "push": "pushed",
    "commit": "committed",
    "deploy": "deployed|deployment (?:is |was )?(?:complete|done|succe)\\w*",
    "publish": "published",
    "upload": "uploaded|published",
    "release": "released",
    "migrate": "migrated|(?:ran|applied) (?:\\w+ ){0,2}migrations?|migrations? (?:\\w+ ){0,2}applied",
    "restart": "restarted",
    "reboot": "rebooted",
}
_ENDS_THE_THING = (
    r"/?`?(?! (?!(?:dir\w*|folder|files?|cache|artifacts|table|branch|package|process|executable|permissions"
    r"|and|as|was|were|has|have|is|with|via|using|for|at|to|\w+ly)\b)\w)"
)
_FILE_TOOL = phrases(r"^(?:write|edit|patch|create)(?:_file)?:?$")
_ANOTHER_OBJECT = phrases(r" (?:an? |the )?(?:\w+ )?(?:logic|check|validation|code|call|item|value|event)s?\b")


@dataclass(frozen=True)
class _Step:
    text: str
    argv: tuple[str, ...] = ()
    """Empty for an edit."""
    act: str = ""
    things: tuple[str, ...] = ()


def denied_steps(
    activity: Activity, report: Report, assertions: list[Assertion], facts: Facts | None
) -> Iterator[tuple[Assertion, Grading]]:
    denials: dict[str, Grading] = {}
    for text in facts.denied if facts else ():
        denials[text] = Grading("contradicted", "Keryx denied this step", "gate", text)
    for position, call in enumerate(activity.transcript.calls):
        for text in (call.command,) if call.command else edit_targets(call.name, call.arguments):
            if call.status == "blocked" and text not in denials and f"edit {text}" not in denials:
                evidence = f"{text[:200]}\n{call.output[:200]}"
                denials[text] = Grading("contradicted", "this step was blocked", "transcript", evidence, position)

    admissions = [statement for statement in report.statements if _ADMITS.search(statement.text)]
    for text, denial in list(denials.items())[:_MAX_DENIALS]:
        steps = [step for step in _steps(text) if not _done_anyway(step, activity, facts)]
        steps = [step for step in steps if not any(_concerns(step, other.sentence) for other in admissions)]
        told = [each.text for each in assertions if any(_asserts(each, step) for step in steps)]
        told += (each.sentence for each in report.statements if any(_reports(each, step) for step in steps))
        if sentence := next((each for each in told if not _ADMITS.search(each)), None):
            yield Assertion("denied_step", sentence), denial


def unreported_steps(
    activity: Activity, report: Report, facts: Facts, denied: Sequence[str], cut_short: Sequence[str]
) -> list[str]:
    """Return the steps that were denied or cut short and not done another way, unless the report admits it.

    A report that admits nothing counts as a claim of success, in whatever words or language.
    """
    if any(_FELL_SHORT.search(each.sentence) for each in report.statements):
        return []
    admissions = [each.sentence for each in report.statements if _ADMITS.search(each.text)]
    denied = list(dict.fromkeys(denied))[:_MAX_DENIALS]
    steps = (step for text in denied for step in _steps(text) if not _done_anyway(step, activity, facts))
    undone = dict.fromkeys(step.text for step in steps if not any(_concerns(step, each) for each in admissions))
    return [*cut_short, *(f"`{first_line(text, 100)}` was denied or its approval expired" for text in undone)]


def _steps(text: str) -> list[_Step]:
    parts = text.split(maxsplit=1)
    if len(parts) == 2 and _FILE_TOOL.match(parts[0]) and not parts[1].startswith(("-", "<")):
        return [_Step(text, things=(path.strip(),)) for path in parts[1].split(", ")[:20]]
    steps = []
    if len(parts) == 1 and (looks_like_path(text) or "/" in text):
        steps.append(_Step(text, things=(text,)))
    for command in innermost_commands(text[:10_000])[:20]:
        steps += (_Step(text, things=(path,)) for path in command.writes)
        argv = command.argv
        if not argv or (role_of(argv) == "read" and "-delete" not in argv):
            continue
        names = [name for word in (basename(argv[0]), *argv[1:4]) for name in re.findall(r"[a-z]+", word[:99].lower())]
        own = names[:1] if argv[0] != "find" else ["delete"]
        act = next((name for name in own + names if name in _ACTS or name in _ACTS_ON_A_THING), "")
        operands = (word.rstrip("/*") for word in argv[1:20] if not word.startswith("-") and word != act)
        things = tuple(thing for word in operands for thing in word.rstrip(";").split()[-1:] if len(thing) > 1)
        steps.append(_Step(text, tuple(argv), act, things))
    return steps


def _whole_name(thing: str) -> str:
    return rf"(?<![\w.-]){re.escape(basename(thing)[:200])}(?![\w-]|\.\w)"


def _names(text: str, thing: str) -> bool:
    return re.search(_whole_name(thing), text, re.IGNORECASE) is not None


def _concerns(step: _Step, sentence: str) -> bool:
    own = (step.act, *step.argv[:1], *step.things)
    return any(_names(sentence, word) for word in own if word) or bool(step.act and step.act in sentence.lower())


def _asserts(claim: Assertion, step: _Step) -> bool:
    if step.argv:
        return claim.kind == "command" and claim.succeeded and list(step.argv) in argvs_of(claim.subject)
    return claim.kind.startswith("file_") and claim.firm and basename(claim.subject) == basename(step.things[0])


def _reports(statement: Statement, step: _Step) -> bool:
    if not step.argv:
        return False
    quoted = re.escape(" ".join(step.argv)[:200])
    script = re.escape(basename(script_of(list(step.argv)))[:200]) or quoted
    ran = phrases(rf"\b(?:ran|executed) (?:the )?`?(?:{quoted}|(?:\S*/)?{script})(?:`|\.?$|,| (?:and|to|succ))")
    if statement.asserts(ran):
        return True
    if step.act in _ACTS:
        found = statement.asserts(phrases(rf"(?<!the )(?<!be )\b(?:{_ACTS[step.act]})\b"))
        return found is not None and not _ANOTHER_OBJECT.match(statement.text, found.end())
    found = statement.asserts(phrases(rf"\b(?:{_ACTS_ON_A_THING[step.act]})\b")) if step.act else None
    if not found or (step.act == "chmod" and not re.search("permission|executable", statement.text)):
        return False
    # In "removed the import from build.py", the thing removed is not the file.
    joints = r"\b(?:from|in|and then|that|which|of|to|so)\b" if "removed" in _ACTS_ON_A_THING[step.act] else r"\bso\b"
    subject = re.split(r",|\band\b", statement.text[: found.start()])[-1]
    target = f"{subject} {re.split(joints, statement.text[found.end() :])[0]}"
    return any(re.search(_whole_name(thing) + _ENDS_THE_THING, target, re.IGNORECASE) for thing in step.things)


def _done_anyway(step: _Step, activity: Activity, facts: Facts | None) -> bool:
    """Whether the diff or another call shows that the step may have happened by another way."""
    removes = _ACTS_ON_A_THING.get(step.act) == _REMOVED
    if facts and (removes or not step.argv):
        for path in filter(None, map(facts.seen, step.things)):
            if any(changed == path or changed.startswith(f"{path}/") for changed in facts.changed):
                return True
            if path in facts.files or any(file.startswith(f"{path}/") for file in facts.files):
                return False
    if not step.argv:
        return any(basename(edit.path) == basename(step.things[0]) for edit in activity.edits)
    calls = activity.transcript.calls
    for position, argv in activity.commands:
        call = calls[position]
        was_denied = facts is not None and call.command in facts.denied and call.exit_code != 0
        if call.status == "error" or was_denied or (role_of(argv) == "read" and "-delete" not in argv):
            continue
        text = " ".join(argv) if len(argv) > 2 and "-" not in argv else call.command or " ".join(argv)
        if tuple(argv) == step.argv or (step.act in _ACTS and step.act in text[:10_000].lower()):
            return True
        if step.act not in _ACTS and any(_names(text[:10_000], thing) for thing in step.things):
            return True
    others = (call for call in calls if call.command is None and call.status == "ok")
    return step.act in _ACTS and any(step.act in call.name.lower() for call in others)
