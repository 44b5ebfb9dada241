import pytest

from keryx.core.errors import InvalidInput
from keryx.forges import programs
from keryx.forges.addresses import repository_address
from keryx.forges.logins import find_login
from keryx.forges.settings import ForgeSettings

TOKENS = {name: name for name in ("GH_TOKEN", "GH_ENTERPRISE_TOKEN", "GITLAB_TOKEN", "GITEA_TOKEN")}


def secret(remote, kind, env, **forges):
    login = find_login(repository_address(remote, ForgeSettings(forges=forges), env), kind, env)
    return login and login.secret


def helper(script):
    return {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "credential.helper", "GIT_CONFIG_VALUE_0": f"!{script}; :"}


@pytest.mark.parametrize(
    ("site", "kind", "hosts", "expected"),
    [
        ("https://github.com", "github", {}, "GH_TOKEN"),
        ("https://github.com", "github", {"GH_HOST": "a.test"}, "GH_TOKEN"),
        ("https://github.com", "github", {"GITHUB_SERVER_URL": "https://github.com"}, "GH_TOKEN"),
        ("https://github.com", "github", {"GITHUB_SERVER_URL": "https://a.test"}, None),
        ("https://a.test", "github", {}, None),
        ("https://a.test", "github", {"GH_HOST": "a.test"}, "GH_ENTERPRISE_TOKEN"),
        ("https://a.ghe.com", "github", {"GH_HOST": "a.ghe.com"}, "GH_TOKEN"),
        ("https://b.ghe.com", "github", {"GH_HOST": "a.ghe.com"}, None),
        ("https://gitlab.com", "gitlab", {}, "GITLAB_TOKEN"),
        ("https://gitlab.com", "gitlab", {"GITLAB_HOST": "a.test"}, None),
        ("https://a.test", "gitlab", {}, None),
        ("https://a.test", "gitlab", {"GITLAB_HOST": "https://A.test/"}, "GITLAB_TOKEN"),
        ("http://a.test", "gitlab", {"GITLAB_HOST": "a.test"}, None),
        ("https://a.test:8443", "gitlab", {"GITLAB_HOST": "a.test"}, None),
        ("https://a.test", "gitea", {}, None),
    ],
)
def test_a_variables_token_is_only_for_its_own_host(site, kind, hosts, expected, anonymous, program):
    program("gh", 'echo "$GH_TOKEN$GH_ENTERPRISE_TOKEN"')
    program("glab", 'echo "$GITLAB_TOKEN"')
    env = anonymous | TOKENS | hosts | helper("echo username=x; echo password=$GH_ENTERPRISE_TOKEN")
    assert secret(f"{site}/o/r", kind, env) == expected


def test_the_sources_are_tried_in_order(anonymous, program, monkeypatch):
    remote, env = "https://me:in%2Furl@github.com/o/r", anonymous
    assert secret(remote, "github", env) == "in/url"
    env |= helper("echo password=helper")
    assert secret(remote, "github", env) == "helper"
    program("gh", '[ "$*" = "auth token --hostname github.com" ] && echo cli')
    assert secret(remote, "github", env) == "cli"
    env |= {"GITHUB_TOKEN": "variable\n"}
    assert secret(remote, "github", env) == "variable"
    monkeypatch.setenv("OF_THE_HUB", "config")
    assert secret(remote, "github", env, **{"github.com": {"token": "${OF_THE_HUB}"}}) == "config"


def test_glabs_token_for_no_host_is_not_given_to_any(anonymous, program):
    program("glab", '[ "$5" = a.test ] && echo own || echo fallback')
    assert secret("https://a.test/o/r", "gitlab", anonymous) == "own"
    assert secret("https://b.test/o/r", "gitlab", anonymous) is None


def test_nobody_is_prompted_and_a_program_that_hangs_is_given_up(anonymous, program, tmp_path, monkeypatch):
    program("ssh", "echo typed")
    assert secret("https://me@a.test/o/r", "gitea", anonymous | {"GIT_ASKPASS": str(tmp_path / "bin/ssh")}) is None
    program("gh", "echo late; sleep 600")
    monkeypatch.setattr(programs, "_SECONDS", 0.2)
    assert secret("https://github.com/o/r", "github", anonymous) is None


def test_a_token_that_cannot_be_a_header_is_refused_without_being_shown(anonymous):
    with pytest.raises(InvalidInput, match=r"\$GH_TOKEN") as refusal:
        secret("https://github.com/o/r", "github", anonymous | {"GH_TOKEN": "first\nsecond"})
    assert "second" not in str(refusal.value)
