"""What is read from each agent's settings: its endpoints and proxies, whether it has a login, and what is kept."""

import json

import pytest

from keryx.app.config import Config
from keryx.core.errors import InvalidInput
from keryx.runners.hermes.lending import Lending
from keryx.runners.hermes.profile import Profile
from keryx.runners.protocol import runner_class
from tests.support.machine import write_files

CLAUDE, CODEX = ".claude/settings.json", ".codex/config.toml"
OPENCODE, HERMES = ".config/opencode/opencode.json", ".hermes/config.yaml"


def own_settings(config, model=None):
    return runner_class(config).user_settings(config, model)


def missing_login(config):
    return runner_class(config).missing_login(own_settings(config))


def read(user, agent, files, model=None, **table):
    config = Config(runners={agent: table}).runners[agent]
    write_files(user, {name: each if isinstance(each, str) else json.dumps(each) for name, each in files.items()})
    if agent == "hermes":
        return Lending.of(Profile.find(user / ".hermes", None), config, model, isolated=True)
    return own_settings(config, model)


@pytest.mark.parametrize(
    ("agent", "files", "endpoints"),
    [
        ("claude", {CLAUDE: {"env": {"ANTHROPIC_BASE_URL": "http://me:pw@[::1]:4000/a"}}}, {"http://[::1]:4000"}),
        ("codex", {CODEX: 'model_provider = "ollama"'}, {"http://localhost:11434"}),
        (
            "codex",
            {CODEX: 'model_provider="a"\n[model_providers]\na.base_url="https://a.corp"\nb.base_url="http://b.corp"'},
            {"https://a.corp:443"},
        ),
        (
            "opencode",
            {OPENCODE: {"model": "lmstudio/a", "small_model": "b/b", "provider": {"b": {"api": "http://b.corp"}}}},
            {"http://127.0.0.1:1234", "http://b.corp:80"},
        ),
        (
            "hermes",
            {
                HERMES: {
                    "model": {"provider": "lmstudio"},
                    "auxiliary": {"vision": {"base_url": "${EYES}"}},
                    "fallback_providers": [{"provider": "custom", "base_url": "http://10.0.0.2:8000/v1"}],
                },
                ".hermes/.env": "EYES=http://eyes.corp:81/v1\nHASS_URL=http://house:8123\nHTTPS_PROXY=http://proxy:1",
            },
            {"http://127.0.0.1:1234", "http://eyes.corp:81", "http://10.0.0.2:8000"},
        ),
    ],
)
def test_the_endpoints_are_those_of_the_models_in_use(user, agent, files, endpoints):
    assert set(read(user, agent, files, env={"DATABASE_URL": "postgres://localhost:5432"}).loan.endpoints) == endpoints


def test_only_a_kept_servers_address_is_an_endpoint(user):
    servers = {"a": {"type": "http", "url": "http://localhost:${PORT:-7001}/mcp"}, "b": {"url": "http://localhost:2"}}
    own = read(user, "claude", {".claude.json": {"mcpServers": servers}}, keep={"mcp_servers": "a"})
    assert own.loan.endpoints == ("http://localhost:7001",)


@pytest.mark.parametrize("agent", ["claude", "hermes"])
def test_an_agents_own_proxy_replaces_the_hubs_in_both_spellings(user, monkeypatch, agent):
    monkeypatch.setenv("https_proxy", "http://hubs:1")
    monkeypatch.setenv("HTTP_PROXY", "http://hubs:1")
    files = {CLAUDE: {"env": {"HTTPS_PROXY": "http://own:2"}}, ".hermes/.env": "\ufeffHTTPS_PROXY=http://own:2\r\n"}
    assert read(user, agent, files).loan.proxies == {"HTTPS_PROXY": "http://own:2", "https_proxy": "http://own:2"}


@pytest.mark.parametrize(
    ("agent", "settings", "login", "cure"),
    [
        ("claude", {}, {".claude/.credentials.json": {"claudeAiOauth": {"accessToken": "a"}}}, "claude auth login"),
        ("claude", {}, {".claude.json": {"primaryApiKey": "a"}}, "claude auth login"),
        ("codex", {}, {".codex/auth.json": {"OPENAI_API_KEY": "a"}}, "codex login"),
        (
            "opencode",
            {OPENCODE: {"model": "openai/a"}},
            {".local/share/opencode/auth.json": {"openai": {"type": "api", "key": "a"}}},
            "opencode auth login",
        ),
        ("hermes", {}, {".hermes/.env": "OPENROUTER_API_KEY=a"}, "hermes model"),
        (
            "hermes",
            {HERMES: "model: {provider: anthropic}"},
            {".claude/.credentials.json": {"claudeAiOauth": {"accessToken": "a"}}},
            "hermes model",
        ),
    ],
)
def test_a_missing_login_comes_with_its_cure(user, agent, settings, login, cure):
    def missing(files):
        own = read(user, agent, files)
        return own.missing_login() if agent == "hermes" else missing_login(Config().runners[agent])

    assert cure in missing(settings)
    assert missing(login) is None


@pytest.mark.parametrize(
    ("agent", "files", "key"),
    [
        ("hermes", {HERMES: "model: {provider: copilot}"}, "COPILOT_GITHUB_TOKEN"),
        ("hermes", {HERMES: "model: {provider: xai}\nsecrets: {bitwarden: {enabled: true}}"}, "XAI_API_KEY"),
        ("claude", {CLAUDE: {"env": {"CLAUDE_CODE_USE_FOUNDRY": "1"}}}, "ANTHROPIC_FOUNDRY_API_KEY"),
    ],
)
def test_a_login_that_opens_more_than_the_model_is_refused_until_there_is_a_key(user, monkeypatch, agent, files, key):
    assert read(user, agent, files).loan.refusal
    monkeypatch.setenv(key, "a")
    assert read(user, agent, files).loan.refusal is None


def test_hermes_on_another_provider_is_not_lent_claude_codes_login(user):
    files = {HERMES: "model: {provider: openrouter}", ".claude/.credentials.json": {"claudeAiOauth": {"key": "theirs"}}}
    assert "theirs" not in read(user, "hermes", files).loan.secrets
    assert "theirs" in read(user, "hermes", {HERMES: "model: {provider: anthropic}"}).loan.secrets


def test_a_tasks_model_goes_before_the_runners(user):
    table = {"model": "p/runners", "env": {"ANTHROPIC_MODEL": "variables"}}

    def of(agent):
        config = Config(runners={agent: table}).runners[agent]
        if agent == "hermes":
            return Lending.of(Profile(user, user), config, "p/tasks", isolated=True).config["model"]["default"]
        own = own_settings(config, "p/tasks")
        return own.variables["ANTHROPIC_MODEL"] if agent == "claude" else own.settings["model"]

    assert {of(agent) for agent in ("claude", "codex", "opencode", "hermes")} == {"p/tasks"}


def test_opencodes_model_needs_a_provider(user):
    with pytest.raises(InvalidInput, match="PROVIDER/MODEL"):
        read(user, "opencode", {}, "gpt-5")


def test_an_acp_agents_model_cannot_be_chosen(user):
    with pytest.raises(InvalidInput, match="cannot choose the model"):
        read(user, "other", {}, "a", kind="acp", argv=["agent"])


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        ({"mcp_servers": "doc"}, "MCP server `doc`, which is not in .*config.toml; these are: docs$"),
        ({"mcp_servers": "keryx"}, "from the hub alone"),
        ({"skills": "tidy"}, "skill `tidy`, which is not in .* there are none"),
        ({"instructions": "AGENT.md"}, "these are: AGENTS.md"),
        ({"instructions": "AGENTS.md"}, "limit of 64 KiB"),
    ],
)
def test_keeping_what_cannot_be_kept_is_an_error(user, keep, message):
    files = {CODEX: '[mcp_servers]\ndocs.command = "a"\nkeryx.command = "keryx"', ".codex/AGENTS.md": "a" * 70_000}
    with pytest.raises(InvalidInput, match=message):
        read(user, "codex", files, keep=keep)
