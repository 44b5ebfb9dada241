"""A session's turns: note the tree at a prompt, and judge what has changed since when the agent wants to stop.

Each turn starts from the files as they are, so what the person does between turns is never the agent's change.
The modules that read logs and judge are loaded only once something has changed, since every turn runs this.
"""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from keryx.app.guard.git_moves import branches_left, commit_of, last_move
from keryx.app.guard.records import MAX_SEND_BACKS, Agent, Answer, HookEvent, Session, Turn
from keryx.app.guard.sessions import Sessions
from keryx.app.guard.workspace import checkout_moved_to, read_settings, workspace_for
from keryx.core.errors import Unavailable
from keryx.core.home import Home
from keryx.snapshots.capture import capture_base
from keryx.snapshots.merge import version_of
from keryx.snapshots.records import Base
from keryx.snapshots.store import SnapshotStore
from keryx.verify.findings import some

if TYPE_CHECKING:
    from keryx.app.guard.judging import Judge

_MAX_REMEMBERED_PATHS = 5_000


class Guard:
    """Answers one call of a hook."""

    def __init__(self, home: Home, agent: Agent, event: HookEvent, judge: Callable[[], "Judge"]) -> None:
        self._home, self._agent, self._event, self._judge = home, agent, event, judge
        self._sessions, self._store = Sessions(home), SnapshotStore(home.folder("snapshots"))
        self._session = self._sessions.get(agent, event.session_id)
        self._notices: list[str] = []
        self.stop = threading.Event()
        """Set it to end the checks. Nothing is saved after that."""

    def answer(self) -> Answer:
        event, session = self._event, self._session
        if event.hook_event_name == "SessionEnd":
            return Answer(session.failing, is_failing=True) if session and session.failing else Answer()
        if event.agent_id or (session and session.is_off):
            return Answer()
        answer = Answer()
        with self._home.files_in_use():
            if event.hook_event_name == "UserPromptSubmit":
                self._begin_turn()
            elif event.hook_event_name == "Stop" and not event.waits_for_subagents:
                answer = self._end_turn()
        return answer._replace(notice="\n".join(filter(None, [answer.notice, *self._notices])))

    def abandon(self, cause: str, *, is_too_slow: bool = False) -> Answer:
        """Forget the turn, so that the same failure does not hold up the next one, and tell the person."""
        self.stop.set()
        is_prompt, session = self._event.hook_event_name == "UserPromptSubmit", self._session
        is_off = is_prompt and is_too_slow
        what = "guard this session" if is_off else "guard this turn" if is_prompt else "judge this turn's work"
        notice = f"Keryx could not {what}: {cause}"
        if session is None:
            return Answer(notice)
        if not is_prompt:
            session = session.changed(left_failing=notice, settings_seen=read_settings(session))
        elif not is_off:
            notice += "\nWhile that lasts, no turn is guarded, and this is not said again."
            is_news = notice != session.prompt_failure
            session, notice = session.changed(left_failing=session.failing, prompt_failure=notice), notice * is_news
        self._sessions.save(session.changed(turn=None, is_off=is_off))
        return Answer(notice, is_failing=not is_prompt)

    def _begin_turn(self) -> None:
        event, session = self._event, self._session
        last = session.turn if session else None
        if last and last.is_open and (event.is_a_notification or (event.turn_id and event.turn_id == last.id)):
            return  # the same turn goes on
        if session is None or checkout_moved_to(session, event.cwd.resolve()):
            session = self._new_session() or session
        if session is None:
            return
        turn, settings = self._turn_from(self._snapshot(session)).changed(id=event.turn_id), read_settings(session)
        if session.turn and session.turn.is_open:
            turn = turn.changed(tree=self._without_unjudged_work(session, turn.tree), failing=session.turn.failing)
            self._mention_edited_settings(session, settings)
        else:
            session = session.changed(settings=_with_persons_edits(session, settings))
        version_of(self._store, turn.tree)  # `keryx prune` keeps what a recent object leads to
        self._save(session.changed(turn=turn, settings_seen=settings, prompt_failure=""))

    def _new_session(self) -> Session | None:
        folder = self._event.cwd.resolve()
        if (workspace := workspace_for(self._home, folder)) is None:
            return None
        self._sessions.remove_old()
        inside = "/".join(folder.relative_to(workspace).parts)
        session = Session(agent=self._agent, id=self._event.session_id, workspace=str(workspace), folder=inside)
        settings = read_settings(session)
        self._session = session.changed(settings=settings, settings_seen=settings)
        return self._session

    def _without_unjudged_work(self, session: Session, tree: str) -> str:
        """Take back the edits of a turn that was cut short, so that they are judged with this one."""
        if session.turn is None or session.turn.tree == tree or not self._store.has(session.turn.tree):
            return tree
        from keryx.app.guard.attribution import attribute
        from keryx.app.guard.tool_log import ToolLog

        base, unexplained = attribute(self._store, session, tree, ToolLog(session), saw_the_turn=False)
        if unexplained:
            self._notices.append(
                f"Keryx: the last turn was cut short, and the agent's log shows no edit of {some(unexplained)}. "
                "Those changes count as yours, and are not judged."
            )
        return base

    def _end_turn(self) -> Answer:
        if (session := self._session) is None:
            if session := self._new_session():
                self._close(session, self._snapshot(session))
                self._notices.append("Keryx did not see this turn begin, so it judges from the next one on.")
            return Answer()
        if (turn := session.turn) is None:
            self._save(session.changed(settings_seen=read_settings(session)))
            return Answer()
        if moved := checkout_moved_to(session, self._event.cwd.resolve()):
            self._notices.append(
                f"Keryx: the agent has moved to {moved}. What it did there in this turn is not judged."
            )
        if moved and not Path(session.workspace).is_dir():  # it has left a worktree, and removed that
            return Answer()
        now = self._snapshot(session)
        if now.tree == turn.tree and not (session.failing and self._says_that_tests_pass()):
            return self._close_unchanged(session, turn, now)
        if not self._store.has(turn.tree):
            raise Unavailable("the snapshot from its start has been removed, as by `keryx prune --days 0`")
        return self._judge_change(session, turn, now, moved)

    def _judge_change(self, session: Session, turn: Turn, now: Base, moved: Path | None) -> Answer:
        from keryx.app.guard.attribution import attribute, sessions_at_work
        from keryx.app.guard.tool_log import ToolLog

        event, log = self._event, ToolLog(session.changed(transcript=self._event.transcript_path))
        saw_the_turn, others = turn.is_open or event.stop_hook_active, sessions_at_work(self._sessions, session, turn)
        base, unexplained = attribute(
            self._store, session, now.tree, log, saw_the_turn=saw_the_turn, others=others, other_checkout=moved
        )
        if unexplained:
            self._notices.append(f"Keryx cannot tell who changed {some(unexplained)}, so it did not judge that.")
        changed = [each.path for each in self._store.changes(turn.tree, now.tree)]
        remembered = tuple(dict.fromkeys([*changed, *session.changed_paths]))[:_MAX_REMEMBERED_PATHS]
        session = session.changed(changed_paths=remembered)
        # With no change of its own, it still answers for "the tests pass", unless somebody else may have broken them.
        if base == now.tree and (others or not saw_the_turn or not self._says_that_tests_pass()):
            return self._close_unchanged(session, turn, now)
        transcript = log.transcript.changed(report=event.last_assistant_message or "")
        outcome = self._judge().judge(session, now, base, transcript, self.stop)
        if base == now.tree and not (outcome := outcome.of_the_report()).counted:
            return self._close_unchanged(session, turn, now)
        stands_by_it = now.tree == turn.sent_back_tree and not outcome.judgement.has_false_claim
        if outcome.correctable and event.can_continue and turn.send_backs < MAX_SEND_BACKS and not stands_by_it:
            if not turn.is_open:  # no prompt began this turn
                turn = self._turn_from(now).changed(tree=base, send_backs=turn.send_backs)
            turn = turn.changed(send_backs=turn.send_backs + 1, sent_back_tree=now.tree)
            self._save(session.changed(turn=turn.changed(failing=outcome.notice(turn.send_backs))))
            self._notices.clear()
            return Answer(correction=outcome.correction(turn.send_backs))
        notice = outcome.notice(turn.send_backs)
        is_failing = bool(outcome.counted) and not outcome.only_lacks_checks
        if outcome.only_lacks_checks:
            session, notice = session.changed(was_told_of_no_checks=True), notice * (not session.was_told_of_no_checks)
        judged = dict.fromkeys(log.editing_calls, time.time()) | session.judged_calls
        self._close(session.changed(judged_calls=judged, left_failing=notice * is_failing), now)
        return Answer(notice, is_failing=is_failing)

    def _says_that_tests_pass(self) -> bool:
        from keryx.verify.claims.prose import Prose
        from keryx.verify.claims.report import split_report

        claims = Prose(split_report(self._event.last_assistant_message or "")).assertions()
        return any(each.kind == "tests_pass" for each in claims)

    def _close_unchanged(self, session: Session, turn: Turn, now: Base) -> Answer:
        """End a turn that leaves no change of the agent's. One that gave up its work must not pass for a success."""
        self._close(session, now)
        has_undone = turn.sent_back_tree not in (None, now.tree)
        return Answer("Keryx: the agent was sent back, and has undone or stashed all of its change." * has_undone)

    def _close(self, session: Session, now: Base) -> None:
        """Record that the agent has stopped. The count goes on, since another hook may yet send it back."""
        last, settings = session.turn, read_settings(session)
        turn = self._turn_from(now).changed(is_open=False, send_backs=last.send_backs if last else 0)
        has_moved = last and last.is_open and last.last_move != turn.last_move
        if last and has_moved and (left := branches_left(Path(session.workspace), last)):
            self._notices.append(
                f"Keryx: the agent committed to {some(left)} and then left it. Only what is checked out is judged."
            )
        self._mention_edited_settings(session, settings)
        self._save(session.changed(turn=turn, settings_seen=settings))

    def _mention_edited_settings(self, session: Session, settings: dict[str, str]) -> None:
        if settings not in (session.settings_seen, session.settings):
            self._notices.append("Keryx: keryx.toml changed in this turn. The earlier one holds until you edit it.")

    def _snapshot(self, session: Session) -> Base:
        return capture_base(self._store, Path(session.workspace))

    def _turn_from(self, now: Base) -> Turn:
        workspace = Path(now.workspace or "/")
        return Turn(began=time.time(), tree=now.tree, head=commit_of(workspace), last_move=last_move(workspace))

    def _save(self, session: Session) -> None:
        if not self.stop.is_set():
            self._session = session.changed(transcript=self._event.transcript_path)
            self._sessions.save(self._session)


def _with_persons_edits(session: Session, now: dict[str, str]) -> dict[str, str]:
    """Return the keryx.toml files in force, with each that has changed since the agent stopped as it is now."""
    edited = {path for path, _ in now.items() ^ session.settings_seen.items()}
    kept = {path: text for path, text in session.settings.items() if path not in edited}
    return kept | {path: text for path, text in now.items() if path in edited}
