"""Which changes count as the agent's."""

import pytest

from tests.support.machine import git, repository, write_files

pytestmark = pytest.mark.slow
LINES = "".join(f"line {number}\n" for number in range(20))
EDIT = "echo x >> a.txt"


@pytest.fixture
def project(tmp_path):
    """The `paths` check names every file that is taken for the agent's change."""
    settings = 'checks = ["true", {kind = "paths", only = ["nothing"]}]'
    files = {"a.txt": LINES, "b.txt": LINES, "c.txt": LINES, "keryx.toml": settings}
    origin = repository(tmp_path / "origin", files)
    git(origin, "branch", "-M", "main")
    git(tmp_path, "clone", "-q", "--config=user.email=a@localhost", "origin", "clone")
    git(write_files(origin, {"b.txt": f"upstream\n{LINES}"}), "commit", "-qam", "upstream")
    return tmp_path / "clone"


def blamed(answer):
    return "".join(name for name in "abc" if f"{name}.txt" in answer.get("reason", ""))


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("git pull -q --no-rebase --no-edit", ""),
        ("git fetch -q; git checkout -q -b other origin/main", ""),
        ("git commit -qam mine --allow-empty; git reset -q --soft HEAD~2", ""),
        ("echo x >> a.txt; git commit -qam mine", "a"),
        ("echo x >> a.txt; GIT_COMMITTER_DATE='2001-01-01T00:00' git commit -qam mine --amend", "a"),
        ("echo x >> a.txt; git commit -qam mine; git pull -q --rebase; git push -q origin HEAD:done", "a"),
        ("echo x >> a.txt; git commit -qam mine; git pull -q --no-rebase --no-edit", "a"),
        ("git pull -q --no-rebase --no-commit; echo x >> a.txt", "a"),
        ("git pull -q --rebase; echo x >> b.txt", "b"),
        ("git checkout -qb work; echo x >> a.txt; git commit -qam mine; git checkout -q main; git merge -q work", "a"),
        ("git fetch -q; git checkout -q -b other origin/main; echo x >> a.txt; git commit -qam mine", "a"),
        ("git worktree add -q ../w; (cd ../w; echo x >> a.txt; git commit -qam mine); git merge -q w", "a"),
        ("git clone -q ../origin ../w; (cd ../w; echo x >> a.txt; git commit -qam mine); git pull -qr ../w", "a"),
        ("rm -r .git/logs; echo x >> a.txt; git -c core.logAllRefUpdates=false commit -qam mine", "a"),
    ],
)
def test_its_own_commits_count_and_what_git_brings_in_does_not(session, project, command, files):
    git(write_files(project, {"c.txt": "the person's"}), "commit", "-qam", "earlier")
    answer = session.turn(command)
    assert blamed(answer) == files
    assert files or answer == {}


def test_the_person_is_told_of_commits_on_a_branch_that_the_agent_left(session):
    answer = session.turn(f"git checkout -qb work; {EDIT}; git commit -qam mine; git checkout -q main")
    assert "committed to work and then left it" in answer["systemMessage"]


def test_an_earlier_turns_edit_of_keryx_toml_is_no_part_of_a_later_change(session):
    session.turn("echo >> keryx.toml")
    session.stop()
    assert "keryx.toml" not in session.turn(EDIT)["reason"]


def test_the_persons_work_before_and_between_turns_is_never_the_agents(session, project):
    write_files(project, {"b.txt": "uncommitted"})
    assert session.turn("git commit -qam 'as asked'") == {}
    write_files(project, {"c.txt": "between"})
    assert session.turn("true") == {}
    write_files(project, {"b.txt": None})
    assert blamed(session.turn(EDIT)) == "a"


def test_the_edits_of_an_interrupted_turn_are_judged_with_the_next(session, project):
    session.turn("echo x >> c.txt")
    session.stop()
    session.prompt()
    session.run(EDIT)
    write_files(project, {"c.txt": "the person's, after pressing Escape"})
    assert "shows no edit of c.txt" in session.prompt()["systemMessage"]
    assert blamed(session.stop()) == "a"


def test_a_turn_without_a_prompt_is_judged_on_its_logged_edits(session, project):
    session.turn("true")
    write_files(project, {"c.txt": "the person's"})
    session.run(EDIT)
    assert blamed(session.stop()) == "a"
    assert blamed(session.stop("I updated `b.txt`.", stop_hook_active=True)) == "ab"


def test_subagents_are_judged_with_their_parent_once_they_have_ended(session, project):
    session.prompt()
    write_files(project, {"a.txt": "by a subagent's script", ".claude/worktrees/one/b.txt": "its own checkout"})
    assert session.prompt(agent_id="child") == {}
    assert session.stop(background_tasks=[{"type": "subagent", "status": "running"}]) == {}
    assert session.prompt(prompt="<task-notification>done</task-notification>") == {}
    assert blamed(session.stop(background_tasks=[{"type": "shell", "status": "running"}])) == "a"


def test_two_sessions_in_one_folder_each_answer_for_their_own_edits(session, session_in, project):
    other, reader = session_in(project), session_in(project)
    for each in (session, other, reader):
        each.prompt()
    session.run(EDIT)
    other.run("echo x >> b.txt")
    assert reader.stop() == {}
    assert (blamed(session.stop()), blamed(other.stop())) == ("a", "b")


def test_another_sessions_old_edit_does_not_explain_a_new_change(session, session_in, project):
    other = session_in(project)
    other.turn(EDIT)
    other.stop()
    session.prompt()
    other.turn("true")
    write_files(project, {"a.txt": "by the agent's script"})
    assert "cannot tell who changed a.txt" in session.stop()["systemMessage"]


def test_a_session_follows_its_agent_into_a_worktree(session, project):
    session.prompt()
    session.run("git worktree add -q inner; echo x >> inner/b.txt")
    session.folder = project / "inner"
    assert "has moved to" in session.stop()["systemMessage"]
    assert blamed(session.turn(EDIT)) == "a"
