import errno
import io
import json

import pytest
import yaml

from keryx.access.sign_in import set_passphrase
from keryx.core.errors import Unauthenticated
from keryx.core.home import Home

pytestmark = pytest.mark.slow

URL = "http://127.0.0.1:7430"


def entry(user):
    return json.loads((user.home / ".claude.json").read_text())["mcpServers"]["keryx"]


def gate(folder):
    return json.loads((folder / "plugins/keryx/settings.json").read_text())


def hermes_entry(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())["mcp_servers"]["keryx"]


def test_the_token_is_never_printed(user):
    _, out, err = user.run("connect", "claude")
    assert "agent `claude`" in out
    assert entry(user)["env"]["KERYX_TOKEN"] not in out + err + json.dumps(user.connect("claude"))


def test_a_lost_token_is_revoked_and_a_revoked_one_is_replaced(user):
    user.connect("claude")
    lost = entry(user)["env"]["KERYX_TOKEN"]
    user.write(".claude.json", None)
    assert user.connect("claude")["token"]["origin"] == "replaced"
    with pytest.raises(Unauthenticated):
        user.principal(lost)
    assert user.run("token", "revoke", "claude")[1] == "Revoked 1 of claude's tokens.\n"
    user.connect("claude")
    assert user.principal(entry(user)["env"]["KERYX_TOKEN"]).name == "claude"


def test_another_project_or_transport_leaves_one_live_token(user):
    user.connect("claude")
    user.connect("claude", "--project", "shop")
    assert user.holders() == [("claude", "shop")]
    user.connect("claude", "--url", f"{URL}/mcp/")
    assert user.holders() == [("claude-http", "default")]
    assert (entry(user)["url"], set(entry(user))) == (f"{URL}/mcp", {"type", "url", "headers", "timeout"})
    assert not user.principal(entry(user)["headers"]["Authorization"].removeprefix("Bearer ")).local
    user.connect("claude")
    assert user.holders() == [("claude", "default")]
    assert set(entry(user)) == {"type", "command", "args", "env", "timeout"}


def test_another_clients_token_that_was_copied_into_the_entry_stays_valid(user):
    user.connect("claude")
    user.write(".cursor/mcp.json", json.dumps({"mcpServers": {"keryx": entry(user)}}))
    user.connect("cursor")
    assert sorted(user.holders()) == [("claude", "default"), ("cursor", "default")]


def test_a_token_made_by_hand_is_neither_reused_nor_revoked(user):
    token = user.run("token", "create", "claude", "--role", "admin")[1].strip()
    user.write(".claude.json", json.dumps({"mcpServers": {"keryx": {"env": {"KERYX_TOKEN": token}}}}))
    assert "--name" in user.refusal("claude")
    user.connect("claude", "--name", "laptop")
    assert user.principal(entry(user)["env"]["KERYX_TOKEN"]).role == "agent"
    assert user.principal(token).role == "admin"


def test_a_token_that_cannot_be_saved_is_taken_back(user, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    user.write(".claude.json", "{}")
    user.holders()
    monkeypatch.setattr("os.fsync", full)
    assert "No space left" in user.refusal("claude")


def test_the_passphrase_is_needed(user, monkeypatch):
    set_passphrase(Home.from_environment(), "correct horse")
    monkeypatch.setattr("sys.stdin", io.StringIO("wrong\ncorrect horse\n"))
    assert user.refusal("claude") == "the passphrase is wrong"
    assert user.connect("claude")["token"]["origin"] == "new"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["emacs"], "opencode"),
        (["claude", "--url", "127.0.0.1:7430"], "must be like"),
        (["claude", "--project", "a b"], "not a usable name"),
        (["claude", "--name", "local-agent"], "kept for the user"),
        (["claude", "--no-gate"], "only for hermes"),
        (["hermes"], "hermes setup"),
        (["hermes", "--profile", "work"], "no profile `work`"),
    ],
)
def test_a_mistake_in_the_flags_is_named(user, words, cause):
    assert cause in user.refusal(*words)


def test_a_running_hubs_own_tokens_outlive_a_mistaken_name(user, hub, monkeypatch):
    monkeypatch.setenv("KERYX_HOME", str(hub.home))
    assert "kept for the user" in user.refusal("claude", "--name", "local-agent")
    assert hub.request("GET", "/v1/me", token=hub.address["tokens"]["agent"])[0] == 200


def test_a_remote_hubs_token_is_used_only_if_it_is_an_agents(user, hub, monkeypatch):
    user.connect("claude")
    monkeypatch.setenv("KERYX_URL", hub.address["url"])
    for role in ("admin", "approver", "viewer"):
        monkeypatch.setenv("KERYX_TOKEN", hub.token(f"connect-{role}", role))
        assert f"has the role {role}" in user.refusal("claude")
    monkeypatch.setenv("KERYX_TOKEN", "kx_wrong")
    assert "unknown, expired or revoked" in user.refusal("claude")
    monkeypatch.setenv("KERYX_TOKEN", token := hub.token("connect-agent", "agent"))
    assert "not `shop`" in user.refusal("claude", "--project", "shop")
    assert user.connect("claude")["token"] == {"name": "connect-agent", "project": "default", "origin": "given"}
    assert entry(user)["url"] == f"{hub.address['url']}/mcp"
    assert entry(user)["headers"] == {"Authorization": f"Bearer {token}"}
    assert user.holders() == []


@pytest.fixture
def profiles(user):
    return [user.write(f".hermes/{name}config.yaml", "a: 1\n").parent for name in ("", "profiles/work/")]


def test_every_hermes_profile_gets_the_gate_with_the_same_token(user, profiles):
    notes = " ".join(user.connect("hermes")["notes"])
    assert "gateway" in notes
    assert "denied while no hub runs" in notes
    [token] = {gate(each)["token"] for each in profiles} | {
        hermes_entry(each)["env"]["KERYX_TOKEN"] for each in profiles
    }
    assert user.principal(token).name == "hermes"
    assert {(gate(each)["home"], gate(each)["url"]) for each in profiles} == {(str(user.home / ".keryx"), None)}


def test_one_broken_profile_stops_all(user, profiles):
    user.write(".hermes/profiles/work/config.yaml", "a: [")
    assert "profiles/work/config.yaml" in user.refusal("hermes")


def test_connecting_one_profile_does_not_cut_off_another(user, profiles):
    default, work = profiles
    user.connect("hermes", "--profile", "default")
    assert (work / "config.yaml").read_text() == "a: 1\n"
    user.connect("hermes", "--profile", "work")
    assert gate(work)["token"] == gate(default)["token"]
    user.connect("hermes", "--profile", "work", "--url", URL)
    assert (gate(work)["url"], user.principal(gate(default)["token"]).name) == (URL, "hermes")
    user.connect("hermes", "--url", URL)
    assert user.holders() == [("hermes-http", "default")]


def test_no_gate_adds_none_and_does_not_break_an_earlier_one(user, profiles):
    default, _ = profiles
    user.connect("hermes", "--no-gate")
    assert not (default / "plugins").exists()
    assert "plugins" not in (default / "config.yaml").read_text()
    user.connect("hermes")
    user.connect("hermes", "--no-gate", "--url", URL)
    assert user.principal(gate(default)["token"]).name == "hermes"
