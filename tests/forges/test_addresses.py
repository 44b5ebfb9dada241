import pytest

from keryx.core.errors import InvalidInput
from keryx.forges.addresses import repository_address
from keryx.forges.kinds import identify
from keryx.forges.settings import ForgeSettings

SETTINGS = ForgeSettings(
    forges={
        "SSH.corp.test": {"kind": "gitlab", "url": "https://corp.test:8443/lab/"},
        "ghe.test": {"kind": "github"},
        "forgejo.test": {"kind": "forgejo"},
    }
)


@pytest.mark.parametrize(
    ("remote", "api"),
    [
        ("https://me:pw@GitHub.com:443/o/r.git/", "https://api.github.com/repos/o/r"),
        ("http://www.github.com/o/r\n", "https://api.github.com/repos/o/r"),
        ("git@github.com:o/r.js.git", "https://api.github.com/repos/o/r.js"),
        ("ssh://git@ssh.github.com:443/o/.github", "https://api.github.com/repos/o/.github"),
        ("work:o/r", "https://api.github.com/repos/o/r"),
        ("acme@acme.ghe.com:o/r", "https://api.acme.ghe.com/repos/o/r"),
        ("git@ghe.test:/o/r", "https://ghe.test/api/v3/repos/o/r"),
        ("git@gitlab.com:g/sub/r.git", "https://gitlab.com/api/v4/projects/g%2Fsub%2Fr"),
        ("ssh://git@ssh.corp.test:2222/lab/r", "https://corp.test:8443/lab/api/v4/projects/lab%2Fr"),
        ("https://corp.test:8443/lab/g/sub/r", "https://corp.test:8443/lab/api/v4/projects/g%2Fsub%2Fr"),
        ("http://forgejo.test:3000/git/o/r.git", "http://forgejo.test:3000/git/api/v1/repos/o/r"),
    ],
)
def test_each_form_of_remote_leads_to_its_api(remote, api, anonymous, program):
    program("ssh", '[ "$*" = "-G work" ] && printf "user git\\nhostname github.com\\n"')
    address = repository_address(remote, SETTINGS, anonymous)
    kind, depth = identify(address)
    assert kind.repository_api(address, depth) == api


@pytest.mark.parametrize(
    "remote",
    [
        "",
        "/srv/o/r.git",
        "../r",
        "file:///o/r",
        "https://h.test/r",
        "https://h.test/o/../r",
        "https://me:se/cret@h/o/r",
    ],
)
def test_a_remote_that_is_on_no_forge_is_refused_without_being_shown(remote, anonymous):
    with pytest.raises(InvalidInput, match="not a repository on a forge") as refusal:
        repository_address(remote, SETTINGS, anonymous)
    assert "cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("path", "answer", "expected"),
    [
        ("/api/v4/version", (401, {"message": "401 Unauthorized"}), ("gitlab", 0)),
        ("/a/api/v4/version", (401, {"message": "401 Unauthorized"}), ("gitlab", 1)),
        ("/a/api/v1/version", (403, {"message": "Only signed in user is allowed to call APIs."}), ("gitea", 1)),
        ("/a/api/v3/meta", (401, {}, {"X-GitHub-Enterprise-Version": "3.17.0"}), ("github", 1)),
    ],
)
def test_an_unknown_server_is_asked_what_it_is_with_no_login(path, answer, expected, server, anonymous):
    address = repository_address(f"http://me:secret@{server.host}/a/b/c.git", SETTINGS, anonymous)
    with pytest.raises(InvalidInput, match="set `kind` and `url`"):
        identify(address)
    server.answers("GET", path, *answer)
    kind, depth = identify(address)
    assert (kind.name, depth) == expected
    assert {login for _, _, login in server.requests} == {None}
