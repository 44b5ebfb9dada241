"""A login that is refreshed in a task reaches the user's own file."""

import base64
import json
import time

import pytest

from tests.support.agents import Steps, claude_settings, codex_settings, opencode_over_acp, requests_with, say
from tests.support.gate import Receiver
from tests.support.machine import script, write_files

pytestmark = pytest.mark.needs("sandbox")


def web_token(expires_in):
    claims = {"exp": int(time.time()) + expires_in, "https://api.openai.com/auth": {"chatgpt_account_id": "account"}}
    parts = ({"alg": "none"}, claims, "signature")
    return ".".join(base64.urlsafe_b64encode(json.dumps(each).encode()).decode().rstrip("=") for each in parts)


@pytest.mark.needs("codex")
def test_codex_refreshes_an_expired_login(hub, model, tmp_path):
    old = {"id_token": web_token(-60), "access_token": web_token(-60), "refresh_token": "refresh-token-1"}
    new = {"id_token": web_token(9_000), "access_token": web_token(9_000), "refresh_token": "refresh-token-2"}
    provider = Receiver(reply=json.dumps(new).encode())
    login = {"tokens": old | {"account_id": "account"}, "last_refresh": "2020-01-01T00:00:00Z"}
    settings = f'chatgpt_base_url = "{model.url}"\n' + codex_settings(model, requires_openai_auth=True)
    home = write_files(tmp_path / "codex", {"config.toml": settings, "auth.json": json.dumps(login)})
    hub.configure(
        runners={"codex": {"agent_home": str(home), "env": {"CODEX_REFRESH_TOKEN_URL_OVERRIDE": provider.url}}}
    )

    task = hub.run(script([say()]), runner="codex")
    assert (task["report"], task["cost"]["basis"]) == ("Done.", "subscription"), task["error"]
    assert len(provider.requests) == 1 and b"refresh-token-1" in provider.requests[0].body
    assert requests_with(model, new["access_token"])
    assert json.loads((home / "auth.json").read_text())["tokens"] == new | {"account_id": "account"}


@pytest.mark.needs("claude")
def test_claude_code_works_on_the_users_login_and_hands_back_new_tokens(hub, model, tmp_path):
    """It refreshes only at its maker's address, so a command writes the file in its place."""
    login = {"accessToken": "access-token-1", "refreshToken": "refresh-token-1", "expiresAt": 2**42}
    logins = json.dumps({"claudeAiOauth": login | {"scopes": ["user:inference"]}, "mcpOAuth": {"other": "not-lent"}})
    home = write_files(tmp_path / "claude", {"settings.json": claude_settings(model), ".credentials.json": logins})
    hub.configure(runners={"claude": {"agent_home": str(home)}})

    refresh = "cd /run/keryx/agent && cat .credentials.json && sed -i s/token-1/token-2/ .credentials.json"
    task = hub.run(script([Steps("claude").run(refresh), say()]), runner="claude")
    assert (task["report"], task["cost"]["basis"]) == ("Done.", "subscription"), task["error"]
    assert requests_with(model, "Bearer access-token-1")
    assert "claudeAiOauth" in (log := hub.evidence(task, "log")) and "not-lent" not in log and "-token-1" not in log
    assert json.loads((home / ".credentials.json").read_text()) == json.loads(logins.replace("token-1", "token-2"))


@pytest.mark.needs("opencode")
@pytest.mark.parametrize("agent", ["opencode", "acp"])
def test_opencode_hands_back_new_tokens(hub, model, agent):
    """As above, a command writes the file."""
    name = ".local/share/opencode/auth.json"
    logins = json.dumps(
        {"mock": {"type": "oauth", "access": "access-token-1", "refresh": "refresh-token-1", "expires": 1}}
    )
    over_acp = opencode_over_acp(hub, model)
    hub.configure(runners={"acp": over_acp | {"home_files": [*over_acp["home_files"], name]}})
    write_files(hub.user_home, {name: logins})
    try:
        refresh = "sed -i s/token-1/token-2/ ${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json"
        assert hub.run(script([Steps(agent).run(refresh), say()]), runner=agent)["report"] == "Done."
        assert json.loads((hub.user_home / name).read_text()) == json.loads(logins.replace("token-1", "token-2"))
    finally:
        write_files(hub.user_home, {name: None})
