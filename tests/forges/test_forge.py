"""Pull requests on imitations of GitHub and GitLab, which follow their API references."""

import pytest

from keryx.core.errors import Forbidden, InvalidInput, KeryxError, TooLarge, TooMany
from keryx.forges import client, forge
from keryx.forges.settings import ForgeSettings

TOKEN = "the-token-of-the-user"
GITHUB, GITLAB = "/api/v3/repos/o/r/pulls", "/api/v4/projects/o%2Fr/merge_requests"


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(forge, "_PAUSES", (0, 0, 0))


@pytest.fixture
def forge_at(server, anonymous):
    def make(kind):
        settings = ForgeSettings(forges={server.host: {"kind": kind, "token": TOKEN}})
        return forge.forge_of(f"{server.url}/o/r.git", settings, anonymous)

    return make


def github_pull(number, repository, title, body, head, base):
    sides = {"head": {"ref": head, "repo": repository and {"id": repository}}, "base": {"ref": base, "repo": {"id": 1}}}
    return {"number": number, "title": title, "body": body, **sides}


def gitlab_pull(number, repository, title, description, source_branch, target_branch):
    sides = {"source_project_id": repository, "target_project_id": 1}
    sides |= {"source_branch": source_branch, "target_branch": target_branch}
    return {"id": 900 + number, "iid": number, "title": title, "description": description, **sides}


@pytest.mark.parametrize(
    ("kind", "path", "pull", "wanted", "update", "text", "page"),
    [
        ("github", GITHUB, github_pull, {"state": "open", "head": "o:fix/a&b"}, "PATCH", "body", "pull"),
        ("gitlab", GITLAB, gitlab_pull, {"state": "opened", "source_branch": "fix/a&b"}, "PUT", "description",
         "-/merge_requests"),
    ],
)  # fmt: skip
def test_one_pull_request_results_from_a_late_push_a_lost_answer_and_a_second_call(
    kind, path, pull, wanted, update, text, page, server, forge_at
):
    pulls = [pull(number, fork, "A fork's", "", "fix/a&b", "main") for number, fork in ((1, 2), (2, None))]
    refusals = [(422, {"message": "Validation Failed", "errors": [{"field": "head", "code": "invalid"}]})]
    server.lists(path, pulls)
    listing = server.routes["GET", path]
    server.routes["GET", path] = lambda query, _: listing(query, _) if wanted.items() <= query.items() else (200, [])
    server.routes["POST", path] = lambda _, body: refusals.pop() if refusals else pulls.append(pull(3, 1, **body))
    server.routes[update, f"{path}/3"] = lambda _, body: (200, pulls[2].update(body) or pulls[2])

    for words in ("First", "Second"):
        assert forge_at(kind).open_pull_request("fix/a&b", "main", words, words) == f"{server.url}/o/r/{page}/3"
        assert [(each["title"], each[text]) for each in pulls] == [("A fork's", "")] * 2 + [(words, words)]
    assert {login for _, _, login in server.requests} == {f"Bearer {TOKEN}"}


def sent_to(server, path, pull):
    sent = {}
    server.lists(path, [])
    server.routes["POST", path] = lambda _, body: (201, sent.update(body) or pull(1, 1, **body))
    return sent


@pytest.mark.parametrize("title", ["Draft: a", "[draft] a", "(DRAFT) a", "WIP: a"])
def test_text_gives_gitlab_no_orders(title, server, forge_at):
    sent = sent_to(server, GITLAB, gitlab_pull)
    forge_at("gitlab").open_pull_request("a", "b", title, "/merge\r\n  /assign @me\n/usr/bin/x\n\r/close\na /b")
    assert sent["title"] == f'"{title}"'
    assert sent["description"] == "\\/merge\n  \\/assign @me\n/usr/bin/x\n\\r/close\na /b"


def test_long_text_is_cut_to_githubs_limits_and_keeps_its_end(server, forge_at):
    sent = sent_to(server, GITHUB, github_pull)
    forge_at("github").open_pull_request("a", "b", "t" * 999, "\udcff\0" * 70_000 + "Closes #1")
    assert (len(sent["title"]) <= 256, len(sent["body"]) <= 65_536, sent["body"][-9:]) == (True, True, "Closes #1")


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        ((401, {"message": f"Bad credentials\x1b: {TOKEN}"}), Forbidden, "config.toml is wrong or has expired"),
        ((403, {"message": "API rate limit exceeded"}), TooMany, "try again later"),
        ((422, {"message": "Failed", "errors": [{"message": "No commits between"}]}), InvalidInput, "No commits"),
        ((404, {"message": "Not Found"}), KeryxError, "or the branch `a` or `b` is not there"),
        ((307, {}, {"Location": "/elsewhere"}), InvalidInput, "git remote set-url"),
        ((502, "<html>"), KeryxError, "answered 502"),
        ((201, "<html>"), InvalidInput, "did not answer as github does"),
        ((201, "x" * 2_000), TooLarge, "larger than the limit"),
    ],
)
def test_a_failure_is_explained_without_the_token(answer, error, words, server, forge_at, monkeypatch):
    monkeypatch.setattr(client, "MAX_ANSWER_BYTES", 1_000)
    server.lists(GITHUB, [])
    server.answers("POST", GITHUB, *answer)
    with pytest.raises(error, match=words) as failure:
        forge_at("github").open_pull_request("a", "b", "Title", "")
    assert TOKEN not in str(failure.value)
    assert str(failure.value).isprintable()
    assert {path for _, path, _ in server.requests} == {GITHUB}
