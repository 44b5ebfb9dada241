"""When the guard sends an agent back, when it tells the person, and when it is silent."""

import os
import time

import pytest

from keryx.app.upkeep.prune import prune
from keryx.cli.doctor import _guards
from keryx.core.home import Home
from tests.support.machine import BUGGY, CALC, FIXED, git, repository, write_files

pytestmark = pytest.mark.slow
BREAK, MEND = "sed -i 's/a + b/a - b/' calc.py", "sed -i 's/a - b/b + a/' calc.py"
HARMLESS = "echo '# more' >> calc.py"


def test_a_false_report_on_broken_code_goes_back_until_it_is_mended(session):
    answer = session.turn(BREAK, "All tests pass.")
    assert answer["decision"] == "block"
    assert "test_add" in answer["reason"] and 'Claim "All tests pass' in answer["reason"]
    session.run(MEND)
    assert session.stop("All tests pass.") == {
        "systemMessage": "Keryx: verified. Nothing broke. Tests: 2 passed. The agent was sent back 1 time."
    }
    assert session.turn("true") == {}
    assert session.event("SessionEnd") == (0, "", "")


def test_it_gives_up_after_three_times_and_the_person_is_told(session):
    answers = [session.turn(BREAK, "All tests pass."), *(session.stop("All tests pass.") for _ in range(3))]
    assert [each.get("decision") for each in answers] == ["block", "block", "block", None]
    assert "refuted. The work is still failing. The agent was sent back 3 times." in answers[3]["systemMessage"]
    assert session.turn("true") == {}
    status, _, err = session.event("SessionEnd")
    assert status == 1 and "test_add" in err
    assert [each.cure for each in _guards(Home.from_environment())] == [answers[3]["systemMessage"]]


def test_an_agent_that_stands_by_its_change_and_says_so_may_stop(session):
    assert session.turn(BREAK)["decision"] == "block"
    answer = session.stop("test_add fails now, as you asked.")
    assert "decision" not in answer and "still failing" in answer["systemMessage"]


def test_a_later_turn_that_changes_nothing_may_not_deny_what_the_agent_broke(session):
    session.turn(BREAK)
    session.stop()
    assert 'Claim "All tests pass' in session.turn("true", "All tests pass.")["reason"]
    assert session.stop("test_add still fails.") == {}
    assert session.turn("sed -i 's/2 \\* a/a/' calc.py")["decision"] == "block"
    session.run("sed -i 's/return a$/return 2 * a/' calc.py")
    assert "has undone or stashed" in session.stop()["systemMessage"]
    assert "test_add" in session.event("SessionEnd")[2]


def test_a_report_on_what_git_brought_in_must_be_true(session, project):
    git(project, "checkout", "-qb", "broken")
    git(write_files(project, {"calc.py": BUGGY}), "commit", "-qam", "break")
    assert session.turn("git checkout -q -", "All tests pass.") == {}
    assert 'Claim "All tests pass' in session.turn("git merge -q broken", "All tests pass.")["reason"]


def test_a_failure_at_the_prompt_is_told_once_for_each_time_that_it_begins(session, monkeypatch):
    session.turn("true")
    for _ in range(2):
        with monkeypatch.context() as patch:
            patch.setattr("keryx.snapshots.capture.MAX_NEW_FILES", -1)
            assert "no turn is guarded" in session.prompt()["systemMessage"]
            assert session.prompt() == {}
        assert session.turn("true") == {}


def test_what_failed_before_is_not_the_agents_to_mend_but_must_not_be_denied(session, project):
    write_files(project, {"calc.py": BUGGY, "keryx.toml": 'checks = ["pytest -q", "grep -q TODO calc.py"]'})
    assert session.turn("true", "All tests pass.") == {}
    answer = session.turn(HARMLESS)
    assert "decision" not in answer and "unproven" in answer["systemMessage"]
    assert (
        "1 test failing, as before" in answer["systemMessage"] and "failed before this turn" in answer["systemMessage"]
    )
    assert "Claim" in session.turn(HARMLESS, "All tests pass.")["reason"]


def test_a_report_may_sum_up_earlier_turns_but_not_invent_changes(session):
    session.turn(HARMLESS)
    assert "verified" in session.turn("echo x > notes.md", "I updated `calc.py`.")["systemMessage"]
    assert "conftest.py did not change" in session.turn("echo y > notes.md", "I updated `conftest.py`.")["reason"]


@pytest.mark.parametrize("is_ignored", [False, True])
def test_only_the_persons_edits_of_keryx_toml_count(session, project, is_ignored):
    if is_ignored:
        git(write_files(project, {".gitignore": "keryx.toml"}), "rm", "-q", "--cached", "keryx.toml")
    answer = session.turn("""echo 'checks = ["true"]' > keryx.toml""")
    assert "keryx.toml changed in this turn" in answer["systemMessage"]
    assert "test_add" in session.turn(BREAK)["reason"]
    session.stop()
    write_files(project, {"keryx.toml": 'checks = ["test -f calc.py"]'})
    assert session.turn(HARMLESS) == {"systemMessage": "Keryx: verified. Nothing broke."}


@pytest.mark.parametrize("asker", ["calc/keryx.toml", "user/.keryx/config.toml"])
def test_the_project_or_the_hub_may_ask_for_proof(session, tmp_path, asker):
    write_files(tmp_path, {asker: 'require = "proof"'})
    assert "Nothing shows that the work does anything" in session.turn("echo 'LIMIT = 3' >> calc.py")["reason"]


def test_nothing_of_a_hidden_check_is_passed_on(session, project):
    hidden = {"secret/test_secret.py": "import calc\ndef test_zebra():\n    assert calc.double(21) == 42\n"}
    settings = 'checks = ["pytest -q tests", {run = "pytest -q secret", hidden = true}]\nhidden_files = ["secret/"]'
    write_files(project, hidden | {"keryx.toml": settings})
    answers = [session.turn("sed -i 's/2 \\* a/a + 4/' calc.py"), session.stop()]
    assert "A check that you cannot see did not pass" in answers[0]["reason"]
    assert "A hidden check found this" in answers[1]["systemMessage"]
    assert not any(word in str(answers) for word in ("zebra", "secret", "double(21)"))


def test_a_project_without_tests_is_mentioned_once(session_in, tmp_path):
    session = session_in(repository(tmp_path / "notes", {"a.md": ""}))
    assert "found no tests" in session.turn("echo 1 > a.md")["systemMessage"]
    assert session.turn("echo 2 > a.md") == {}


def test_a_session_in_a_subfolder_is_judged_on_the_whole_repository(session_in, project):
    assert "test_add" in session_in(project / "tests").turn(f"cd ..; {BREAK}")["reason"]


def test_a_plain_folder_is_guarded_only_with_a_keryx_toml_and_the_home_never(session_in, tmp_path):
    files = CALC | {"calc.py": FIXED}
    assert session_in(write_files(tmp_path / "plain", files)).turn(BREAK) == {}
    assert session_in(repository(tmp_path / "user", files | {"keryx.toml": ""})).turn(BREAK) == {}
    assert list((tmp_path / "user/.keryx/guard").iterdir()) == []
    assert "test_add" in session_in(write_files(tmp_path / "set", files | {"keryx.toml": ""})).turn(BREAK)["reason"]


def test_a_broken_keryx_toml_is_the_persons_to_mend(session, project):
    write_files(project, {"keryx.toml": "checks = ["})
    answer = session.turn(BREAK)
    assert list(answer) == ["systemMessage"] and "could not judge this turn's work: keryx.toml" in str(answer)
    assert session.turn("true") == {}
    write_files(project, {"keryx.toml": "", "calc.py": FIXED})
    assert "test_add" in session.turn(BREAK)["reason"]


def test_checks_that_take_too_long_are_ended_and_not_tried_again(session, project, monkeypatch):
    monkeypatch.setattr("keryx.cli.hook.STOP_SECONDS", 1)
    write_files(project, {"keryx.toml": 'checks = ["sleep 200"]'})
    assert session.turn(BREAK) == {"systemMessage": "Keryx could not judge this turn's work: it took more than 1 s."}
    monkeypatch.setattr("keryx.cli.hook.STOP_SECONDS", 100)
    assert session.turn("true") == {}


@pytest.mark.parametrize("stdin", [b"", b"[]", b"\xff", b'{"hook_event_name": "Stop"}'])
def test_input_that_is_no_event_never_has_the_status_that_blocks(session, stdin):
    status, out, err = session.call(stdin)
    assert (status, out) == (1, "") and "expected a hook's JSON" in err


def test_a_report_that_was_cut_inside_a_character_is_still_judged(session):
    assert session.turn(BREAK, "Done \ud83d")["decision"] == "block"


def test_a_tasks_agent_is_left_to_the_hub(session, monkeypatch):
    monkeypatch.setenv("KERYX_TASK_ID", "0123456789ab")
    assert session.turn(BREAK) == {}


def test_a_turn_whose_start_was_not_seen_is_not_judged(session):
    session.run(BREAK)
    assert "did not see this turn begin" in session.stop()["systemMessage"]


def test_pruning_keeps_a_turns_snapshot_and_old_sessions_go(session, session_in, project):
    session.turn("true")
    home, long_ago = Home.from_environment(), time.time() - 40 * 86_400
    for file in home.root.rglob("*"):
        os.utime(file, (long_ago, long_ago))
    later = session_in(project)
    later.prompt()
    assert len(list(home.folder("guard").iterdir())) == 1
    later.run(BREAK)
    assert "test_add" in later.stop()["reason"]
    prune(home, 1, apply=True)
    assert "test_add" in later.stop("All tests pass.")["reason"]
    prune(home, 0, apply=True)
    assert "snapshot from its start has been removed" in later.stop()["systemMessage"]
