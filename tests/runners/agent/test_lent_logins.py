"""Real agents on logins that are not a key in a file of theirs. The source of each stays out of the sandbox."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.agents import Steps, codex_settings, say
from tests.support.clouds import GOOGLE_TOKEN, Cloud
from tests.support.machine import HERMES, require, script, terminal, write_files

pytestmark = pytest.mark.needs("sandbox")
AWS_FILE = """\
[work]
aws_access_key_id = AKIAWORK000000000000
aws_secret_access_key = secret-of-work-000000
[admin]
aws_access_key_id = AKIAADMIN00000000000
aws_secret_access_key = secret-of-admin-00000
"""
SHOW_ALL = "env; cat $KERYX_LENT/* ~/.aws/credentials ~/.claude/.credentials.json"


@pytest.fixture
def cloud(model):
    with Cloud(model) as cloud:
        yield cloud
        cloud.shutdown()


def run(hub, agent, folder, files, *commands):
    """Returns the log of a task that runs `commands`."""
    settings = {"hermes_home" if agent == "hermes" else "agent_home": str(write_files(folder, files))}
    hub.configure(runners={agent: settings})
    steps = map(terminal if agent == "hermes" else Steps(agent).run, commands)
    task = hub.run(script([*steps, say()]), runner=agent)
    assert task["report"] == "Done.", task["error"]
    return hub.evidence(task, "log")


def last_request(model):
    return json.dumps(model.requests[-1])


def hermes_config(**model):
    model = {"default": "claude-sonnet-4-5", "context_length": 128_000, **model}
    return json.dumps({"model": model, "model_catalog": {"enabled": False}, "agent": {"api_max_retries": 1}})


@pytest.mark.needs("claude")
def test_claude_codes_key_helper_runs_on_the_host_and_is_run_again(hub, model, cloud, tmp_path):
    helper = f"echo >> {tmp_path}/runs; echo helper-key-number-$(wc -l < {tmp_path}/runs)"
    env = {"ANTHROPIC_BASE_URL": cloud.url, "CLAUDE_CODE_API_KEY_HELPER_TTL_MS": "1000"}
    settings = json.dumps({"apiKeyHelper": helper, "env": env})
    log = run(hub, "claude", tmp_path, {"settings.json": settings}, "sleep 2", f"sleep 0.5; {SHOW_ALL}")
    keys = cloud.sent("x-api-key")
    assert all(key.startswith("helper-key-number-") for key in keys) and len(set(keys)) > 1
    assert "helper-key-number" in last_request(model) and "helper-key-number" not in log


@pytest.mark.needs("codex")
def test_codexs_key_command_runs_on_the_host(hub, model, tmp_path):
    auth = {"command": "cat", "args": [str(tmp_path / "vault")]}
    run(hub, "codex", tmp_path, {"config.toml": codex_settings(model, auth=auth), "vault": "key-from-the-vault\n"})
    assert model.requests[-1]["authorization"] == "Bearer key-from-the-vault"


@pytest.mark.needs("claude")
def test_claude_code_on_bedrock_gets_one_aws_profile(hub, model, cloud, tmp_path):
    env = {
        "CLAUDE_CODE_USE_BEDROCK": "1",
        "ANTHROPIC_BEDROCK_BASE_URL": cloud.url,
        "AWS_ENDPOINT_URL": cloud.url,
        "AWS_PROFILE": "work",
        "AWS_CONFIG_FILE": str(tmp_path / "config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "keys"),
    }
    files = {"settings.json": json.dumps({"env": env}), "keys": AWS_FILE, "config": "[profile work]\nregion=eu-west-3"}
    log = run(hub, "claude", tmp_path, files, f"{SHOW_ALL} {tmp_path}/keys")
    assert all("Credential=AKIAWORK" in each and "/eu-west-3/bedrock/" in each for each in cloud.sent("Authorization"))
    assert "secret-of-work" in last_request(model) and "secret-of-admin" not in last_request(model)
    assert "secret-of-work" not in log


@pytest.mark.needs("claude")
def test_claude_code_on_vertex_gets_an_access_token_and_no_refresh_token(hub, model, cloud, tmp_path):
    env = {
        "CLAUDE_CODE_USE_VERTEX": "1",
        "ANTHROPIC_VERTEX_BASE_URL": cloud.url,
        "ANTHROPIC_VERTEX_PROJECT_ID": "shop",
        "CLOUD_ML_REGION": "global",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "google.json"),
    }
    login = {"type": "authorized_user", "client_id": "i", "client_secret": "s", "refresh_token": "lasting-token"}
    login["token_uri"] = f"{cloud.url}/token"
    files = {"settings.json": json.dumps({"env": env}), "google.json": json.dumps(login)}
    run(hub, "claude", tmp_path, files, f"{SHOW_ALL} {tmp_path}/google.json")
    assert set(cloud.sent("Authorization")) == {f"Bearer {GOOGLE_TOKEN}"}
    assert [each["refresh_token"] for each in cloud.grants] == ["lasting-token"]
    assert GOOGLE_TOKEN in last_request(model) and "lasting-token" not in last_request(model)


@pytest.mark.needs("hermes")
def test_hermes_works_on_claude_codes_subscription_and_hands_back_new_tokens(hub, model, cloud, tmp_path):
    """It refreshes only at Anthropic's address, so a command writes the file in its place."""
    python = Path(HERMES).resolve().with_name("python")
    require(subprocess.run([python, "-c", "import anthropic"]).returncode and "Hermes lacks its `anthropic` extra")
    login = {"accessToken": "sk-ant-oat01-token-1", "refreshToken": "refresh-token-1", "expiresAt": 2**42}
    logins = json.dumps({"claudeAiOauth": login, "mcpOAuth": {"other": "not-lent"}})
    files = {
        "config.yaml": hermes_config(provider="anthropic", base_url=f"{cloud.url}/anthropic"),
        ".env": f"CLAUDE_CONFIG_DIR={tmp_path}/claude",
        "claude/.credentials.json": logins,
    }
    refresh = "cd ~/.claude && cat .credentials.json && sed s/token-1/token-2/ .credentials.json > n && mv n .cred*n"
    log = run(hub, "hermes", tmp_path, files, refresh)
    assert "sk-ant-oat01-token-1" in cloud.sent("Authorization")[0] + cloud.sent("x-api-key")[0]
    assert "claudeAiOauth" in log and "not-lent" not in log and "-token-1" not in log
    handed_back = (tmp_path / "claude/.credentials.json").read_text()
    assert json.loads(handed_back) == json.loads(logins.replace("token-1", "token-2"))


@pytest.mark.needs("hermes")
def test_hermes_uses_the_proxy_in_its_env_file(hub, cloud, tmp_path):
    config = hermes_config(provider="custom", base_url="http://model.invalid/v1", api_key="dummy", default="scripted")
    proxy = cloud.url.replace("//", "//me:proxy-password@")
    files = {"config.yaml": config, ".env": f"HTTP_PROXY={proxy}\r\nHTTPS_PROXY={proxy}\r\n"}
    log = run(hub, "hermes", tmp_path, files, "env")
    assert cloud.calls[-1][0] == "http://model.invalid/v1/chat/completions"
    assert "HTTP_PROXY" in log and "proxy-password" not in log


@pytest.mark.parametrize(
    ("agent", "files", "cure"),
    [
        ("claude", {"settings.json": '{"apiKeyHelper": "echo locked >&2; false"}'}, "exit status 1: locked"),
        ("claude", {".claude.json": '{"oauthAccount": {"emailAddress": "a"}}'}, "`claude setup-token`"),
        ("codex", {"config.toml": 'cli_auth_credentials_store = "keyring"'}, 'cli_auth_credentials_store = "file"'),
    ],
)
def test_a_login_that_cannot_be_lent_is_refused_at_submission(hub, tmp_path, agent, files, cure):
    hub.configure(runners={agent: {"agent_home": str(write_files(tmp_path, files)), "program": "true"}})
    status, answer = hub.request("POST", "/v1/tasks", {"goal": "Fix it", "runner": agent})
    assert status == 503 and cure in answer["error"]["message"]
