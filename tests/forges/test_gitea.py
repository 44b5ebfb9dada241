import uuid
from urllib.parse import quote

import pytest

from keryx.core.errors import Forbidden, InvalidInput, NotFound
from keryx.forges.forge import forge_of
from keryx.forges.issues import read_issue
from keryx.forges.settings import ForgeSettings
from tests.support.gitea import PASSWORD, USER
from tests.support.machine import git

NONE = ForgeSettings()


def test_a_pull_request_is_opened_once_and_then_updated_and_a_forks_is_left_alone(gitea, calc, anonymous):
    remote, base = gitea.repository(calc, private=False), git(calc, "branch", "--show-current").strip()
    api, head, others = gitea.api_path(remote), "keryx/fix#1", f"others-{uuid.uuid4().hex[:8]}"
    gitea.api("POST", "orgs", username=others)
    fork = gitea.api("POST", f"{api}/forks", organization=others)["clone_url"]
    git(calc, "commit", "-qm", "work", "--allow-empty")
    gitea.git(calc, "push", "-q", fork, f"HEAD:refs/heads/{head}")
    gitea.api("POST", f"{api}/pulls", head=f"{others}:{head}", base=base, title="Theirs")
    gitea.git(calc, "push", "-q", "origin", f"HEAD:refs/heads/{head}", "HEAD~:refs/heads/release")
    forge = forge_of(remote, NONE, anonymous | gitea.env)

    url = forge.open_pull_request(head, base, "WIP: é" + "é" * 500, "First")
    theirs, ours = gitea.pull_requests(remote)
    assert (ours["html_url"], ours["body"], ours["draft"]) == (url, "First", False)
    assert gitea.token in forge.secrets

    gitea.api("PATCH", f"{api}/pulls/{ours['number']}", title="WIP: held by a person")
    assert forge.open_pull_request(head, "release", "Second\ntitle", "Second") == url
    theirs, ours = gitea.pull_requests(remote)
    assert (ours["title"], ours["body"], ours["base"]["ref"]) == ("WIP: Second title", "Second", "release")
    assert theirs["title"] == "Theirs"

    gitea.api("PATCH", f"{api}/pulls/{ours['number']}", state="closed")
    assert forge.open_pull_request(head, base, "Third", "") not in (url, theirs["html_url"])
    with pytest.raises(InvalidInput, match="is a pull request"):
        read_issue(url.replace("/pulls/", "/issues/"), [remote], NONE, anonymous, any_repository=False)


def test_a_private_issue_is_read_with_any_of_the_users_logins(gitea, calc, anonymous):
    remote = gitea.repository(calc)
    url = gitea.issue(remote, "add() subtracts", "It gives -1.", comments=["Still so."])
    by_ssh = "git@127.0.0.1:" + remote.removeprefix(f"{gitea.url}/")
    configured = ForgeSettings(forges={"127.0.0.1": {"url": gitea.url, "token": gitea.token}})
    for remote_url, settings, env in [
        (remote, NONE, gitea.env),
        (remote, NONE, {"GITEA_TOKEN": gitea.token, "GITEA_INSTANCE_URL": gitea.url}),
        (remote.replace("//", f"//{USER}:{quote(PASSWORD)}@"), NONE, {}),
        (remote.replace("//", f"//{gitea.token}@"), NONE, {}),
        (by_ssh, configured, {}),
    ]:
        issue = read_issue(f" {url}#issuecomment-1\n", [remote_url], settings, anonymous | env, any_repository=False)
        assert (issue.url, issue.title) == (url, "add() subtracts")
        assert issue.text == "Opened by owner:\nIt gives -1.\n\nComment by owner:\nStill so."
    with pytest.raises(NotFound, match="if it needs a login, store an access token"):
        read_issue(url, [remote], NONE, anonymous, any_repository=False)


def test_a_public_issue_needs_no_login_but_a_pull_request_does(gitea, calc, anonymous):
    remote = gitea.repository(calc, private=False)
    url = gitea.issue(remote, "Public")
    expired = anonymous | {"GITEA_TOKEN": "0" * 40, "GITEA_INSTANCE_URL": gitea.url}
    for env in (anonymous, expired):
        assert read_issue(url, [remote], NONE, env, any_repository=False).title == "Public"
    with pytest.raises(Forbidden, match=r"no login for 127\.0\.0\.1:\d+ was found"):
        forge_of(remote, NONE, anonymous).require_login()
    with pytest.raises(Forbidden, match=r"the login from \$GITEA_TOKEN is wrong or has expired"):
        forge_of(remote, NONE, expired).open_pull_request("a", "b", "Title", "")
