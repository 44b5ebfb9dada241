import pytest

from keryx.core.errors import Forbidden
from keryx.forges.issues import is_issue_url, read_issue
from keryx.forges.settings import ForgeSettings

GITHUB, GITLAB = "/api/v3/repos/o/r/issues/7", "/api/v4/projects/g%2Fsub%2Fr/issues/7"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" https://github.com/o/r/issues/7#issuecomment-1\r\n", True),
        ("https://gitlab.com/g/sub/r/-/work_items/7?show=1", True),
        ("http://[::1]:3000/git/o/r/issues/7/", True),
        ("Fix https://github.com/o/r/issues/7", False),
        ("https://github.com/o/r/issues/7#a\ncheck: true", False),
        ("https://github.com/o/r/pull/7", False),
        ("https://github.com/o/../issues/7", False),
        ("https://github.com@a.test/o/r/issues/7", False),
        ("https://gitlab.com/g/-/issues/7", False),
    ],
)
def test_only_a_whole_url_of_an_issue_is_one(text, expected):
    assert is_issue_url(text) is expected


@pytest.fixture
def github(server):
    server.answers("GET", "/api/v3/meta", 200, {}, {"X-GitHub-Enterprise-Version": "3.17.0"})
    server.answers("GET", GITHUB, 200, {"title": "Two\nlines\x1b[2J", "body": None, "user": {"login": "asker"}})
    server.lists(f"{GITHUB}/comments", [])
    return server


def test_a_long_thread_is_cut_and_not_read_to_its_end(github, anonymous):
    github.lists(f"{GITHUB}/comments", [{"body": "é" * 20_000, "user": None}] * 50)
    url, remotes = f"{github.url}/O/R/issues/7", ["/a/folder", f"{github.url}/o/r.git"]
    issue = read_issue(url, remotes, ForgeSettings(), anonymous, any_repository=False)
    assert (issue.url, issue.title) == (f"{github.url}/o/r/issues/7", "Two lines\\x1b[2J")
    assert issue.text.startswith("Opened by asker:\n\nComment by a deleted user:\né")
    assert issue.text.endswith("limited to 90,000 bytes.]")
    assert 89_990 < len(issue.text.encode()) <= 90_000
    assert [path for _, path, _ in github.requests].count(f"{GITHUB}/comments") == 2


def test_gitlabs_system_and_internal_notes_are_left_out(server, anonymous):
    server.answers("GET", "/api/v4/version", 401, {"message": "401 Unauthorized"})
    server.answers("GET", GITLAB, 200, {"title": "Title", "description": "Body", "author": {"username": "asker"}})
    notes = [{"body": "added a label", "system": True}, {"body": "private", "internal": True}, {"body": "More"}]
    server.lists(f"{GITLAB}/notes", [{"author": {"username": "member"}} | each for each in notes])

    def read():
        url, remote = f"{server.url}/g/sub/r/-/work_items/7", f"{server.url}/g/sub/r.git"
        return read_issue(url, [remote], ForgeSettings(), anonymous, any_repository=False)

    assert read().url == f"{server.url}/g/sub/r/-/issues/7"
    assert read().text == "Opened by asker:\nBody\n\nComment by member:\nMore"
    server.answers("GET", f"{GITLAB}/notes", 401, {"message": "401 Unauthorized"})
    assert read().text.endswith("Body\n\n[Any comments are left out: the forge shows them only with a login.]")


def test_only_the_hubs_user_reaches_another_repository_and_only_on_a_known_host(github, anonymous):
    url, neighbour, none = f"{github.url}/o/r/issues/7", f"{github.url}/o/other.git", ForgeSettings()
    configured = ForgeSettings(forges={github.host: {"url": github.url}})
    with pytest.raises(Forbidden, match="not a git remote of the workspace"):
        read_issue(url, [neighbour], configured, anonymous, any_repository=False)
    with pytest.raises(Forbidden, match="where the workspace has no git remote"):
        read_issue(url, ["git@127.0.0.1:o/r.git"], none, anonymous, any_repository=True)  # the port differs
    assert github.requests == []
    assert read_issue(url, [neighbour], none, anonymous, any_repository=True).url == url
    assert read_issue(url, [], configured, anonymous, any_repository=True).url == url


def test_the_urls_scheme_is_not_the_one_that_is_called(github, anonymous):
    url = f"https://{github.host}/o/r/issues/7"
    issue = read_issue(url, [f"{github.url}/o/other"], ForgeSettings(), anonymous, any_repository=True)
    assert issue.url == f"{github.url}/o/r/issues/7"
