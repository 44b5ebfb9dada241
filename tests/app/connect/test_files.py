import json
import re
import tomllib

import pytest
import yaml

from tests.support.machine import KERYX

pytestmark = pytest.mark.slow

FILES = {
    "claude": ".claude.json",
    "codex": ".codex/config.toml",
    "cursor": ".cursor/mcp.json",
    "opencode": ".config/opencode/opencode.json",
    "gemini": ".gemini/settings.json",
    "hermes": ".hermes/config.yaml",
}
HERMES_CONFIG = """\
---
# my settings
model:
  default:   'some/model'    # spaced out
  base_url: null
  fallback: ~
approvals: {mode: off,   timeout: 060}
display:
  compact: yes
  quoted: "no"
  at: 12:30
  rate: 1e3
base: &base
  timeout: 1_000
auxiliary:
  vision:
    <<: *base
  web: *base
agent:
  system_prompt: "A line that PyYAML folded when Hermes saved it, since it was longer than\\
    \\ eighty characters \\u2014 by far"
  notes: |
    caf\u00e9
      # not a comment
toolsets:
- hermes-cli
mcp_servers:
  # the first
  files:
    command: npx
    enabled: no
plugins:
  enabled:
  - mine  # keep
security:
  tirith_enabled: off

# the end
"""
WRITTEN = {
    "claude": '{\n  "z": 1.10,\n  "mcpServers": {\n    "a": {"command": "caf\\u00e9 \u00e9"},\n'
    '    "b": {}\n  },\n  "a": "\\ud83d"\n}\n',
    "codex": "# mine\nmodel = \"o3\"  # why\n\n[mcp_servers.a]\ncommand = 'x'\n\n[tui]\nz = 1\n\n"
    '[mcp_servers.b]\nurl = "u"\n',
    "cursor": '{\n\t"mcpServers": {\n\t\t"a": {"url": "http://h//x"}\n\t}\n}\n',
    "opencode": '// top\n{\n    "mcp": { /* } */\n        "a": {"x": ",}",}, // about a\n'
    '    },\n    "theme": "/*",\n}\n',
    "gemini": '{\n  // "mcpServers": {},\n  "ui": {"theme": "a\\"//b"} // last\n}\n',
    "hermes": HERMES_CONFIG,
}


def is_kept(before, after):
    """Every line is still there, in order; one may have gained a comma."""
    lines = iter(after.replace(b",", b"").splitlines(keepends=True))
    return all(line in lines for line in before.replace(b",", b"").splitlines(keepends=True))


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "windows"])
@pytest.mark.parametrize("client", FILES)
def test_the_rest_of_a_config_stays_as_written_and_a_second_run_changes_nothing(user, client, saved):
    before = saved(WRITTEN[client]).encode()
    file = user.write(FILES[client], before)
    user.connect(client)
    after = file.read_bytes()
    assert is_kept(before, after), after.decode()
    assert after.count(b"\r\n") == (after.count(b"\n") if b"\r" in before else 0)
    [token] = re.findall(r"kx_[\w-]+", after.decode())
    holder = user.principal(token)
    assert (holder.name, holder.role, holder.local) == (client, "agent", True)
    assert user.connect(client)["token"]["origin"] == "kept"
    assert file.read_bytes() == after


def test_a_comment_stays_above_its_toml_table(user):
    parts = ['model = "o3"\n', '\n# about a\n[mcp_servers.a]\ncommand = "x"\n\n# about tui\n[tui]\n']
    file = user.write(FILES["codex"], "".join(parts))
    user.connect("codex")
    assert all(part in file.read_text() for part in parts)


def test_hermes_reads_its_other_settings_as_before(user):
    file = user.write(FILES["hermes"], HERMES_CONFIG)
    user.connect("hermes")
    config = yaml.safe_load(file.read_text())
    assert config["mcp_servers"].pop("keryx")["command"] == KERYX
    assert config["plugins"]["enabled"].pop() == "keryx"
    assert config["security"].pop("approval") == {"transport": "keryx"}
    assert config["plugins"].pop("hook_callback_timeout") == 0 and set(config.pop("timeouts")["tools"].values()) == {0}
    assert config == yaml.safe_load(HERMES_CONFIG)


@pytest.mark.parametrize(
    ("client", "text"),
    [
        ("claude", ""),
        ("claude", "{}"),
        ("claude", '{"a":1,"mcpServers":{"x":{}}}'),
        ("claude", '{"mcpServers": null}'),
        ("claude", '{"mcpServers": {}, "mcpServers": {"keryx": {"url": "http://old"}}}'),
        ("codex", 'model = "x"'),
        ("codex", 'mcp_servers = { a = { command = "x" } }\n'),
        ("codex", 'mcp_servers.a.command = "x"\nmodel = "x"\n'),
        ("codex", '[mcp_servers]\nkeryx = { url = "http://old", bearer_token_env_var = "T" }\n'),
        ("codex", '[mcp_servers.keryx]\ncommand = "keryx"\n[tui]\n[mcp_servers.keryx.env]\nKERYX_URL = "http://old"\n'),
        ("codex", 'note = """\na\n[not a table]\n"""\n'),
        ("hermes", "# nothing yet"),
        ("hermes", "mcp_servers:\nplugins:\n  enabled: []\n  disabled: [keryx, other]"),
        ("hermes", "mcp_servers: {}\nplugins:\n    enabled:\n        -   a\nx:\n- 1\n"),
        ("hermes", '{"model": {"default": "off"}, "mcp_servers": {"keryx": {"url": "http://old"}}}'),
        ("hermes", "note: |\n  no newline at the end"),
    ],
)
def test_any_layout_gets_the_entry_that_an_empty_file_gets(user, client, text):
    def entry():
        load = {"claude": json.loads, "codex": tomllib.loads, "hermes": yaml.safe_load}[client]
        return load(re.sub(r"kx_[\w-]+", "T", file.read_text()))["mcpServers" if client == "claude" else "mcp_servers"][
            "keryx"
        ]

    file = user.write(FILES[client], text)
    user.connect(client)
    found = entry()
    file.unlink()
    user.connect(client)
    assert found == entry()


@pytest.mark.parametrize(
    ("client", "content", "cause"),
    [
        ("claude", '{\n"a": 1\n"b": 2}', "line 3"),
        ("claude", "{} // not here", "Extra data"),
        ("claude", "[]", "keys and values at the top level"),
        ("claude", '{"mcpServers": []}', "`mcpServers` should hold keys and values"),
        pytest.param("claude", "[" * 100_000, "nested too deeply", id="deep"),
        ("cursor", "{}".encode("utf-16"), "save the file as UTF-8"),
        ("gemini", '/* a\nb */ {"a": 1,}', "line 2"),
        ("opencode", "{,}", "line 1"),
        ("opencode", "{} /* open", "Extra data"),
        ("codex", "a = 1\nb = \n", "line 2"),
        pytest.param("codex", "#" * (3 << 20), "limit of 2 MiB", id="large"),
        ("hermes", "a: 1\n\tb: 2\n", "line 2"),
        ("hermes", "a: secret\na: 2\n", 'line 2: found duplicate key "a"'),
        ("hermes", "plugins: {enabled: mine}\n", "`plugins.enabled` should be a list"),
        ("hermes", "security: strict\n", "`security`"),
        ("hermes", "a: &shared [x]\nplugins:\n  enabled: *shared\n", "shared through an anchor"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(user, client, content, cause):
    file = user.write(FILES[client], content)
    message = user.refusal(client)
    assert message.startswith(f"{file}: ")
    assert cause in message
    assert "secret" not in message


def test_a_linked_dotfile_stays_linked_and_becomes_private(user):
    kept = user.write("dotfiles/claude.json", "{}")
    kept.chmod(0o664)
    (user.home / ".claude.json").symlink_to("dotfiles/claude.json")
    assert "do not commit" in user.connect("claude")["notes"][0]
    assert (user.home / ".claude.json").is_symlink()
    assert "keryx" in json.loads(kept.read_text())["mcpServers"]
    assert kept.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("client", "variable", "existing", "expected"),
    [
        ("claude", "CLAUDE_CONFIG_DIR", None, "other/.claude.json"),
        ("claude", None, ".claude/.config.json", ".claude/.config.json"),
        ("codex", "CODEX_HOME", None, "other/config.toml"),
        ("gemini", "GEMINI_CLI_HOME", None, "other/.gemini/settings.json"),
        ("opencode", "XDG_CONFIG_HOME", "other/opencode/opencode.jsonc", "other/opencode/opencode.jsonc"),
        ("opencode", "OPENCODE_CONFIG", None, "other"),
        ("hermes", "HERMES_HOME", "other/.env", "other/config.yaml"),
    ],
)
def test_the_file_is_the_one_that_the_client_reads(user, monkeypatch, client, variable, existing, expected):
    if variable:
        monkeypatch.setenv(variable, str(user.home / "other"))
    if existing:
        user.write(existing, "")
    assert user.connect(client)["files"] == [str(user.home / expected)]
    assert "KERYX_TOKEN" in (user.home / expected).read_text()


def test_the_entry_brings_the_homes_that_are_not_the_default(user, monkeypatch):
    homes = {"KERYX_HOME": str(user.home / "k"), "HERMES_HOME": str(user.home / "h")}
    for name, folder in homes.items():
        monkeypatch.setenv(name, folder)
    entry = json.loads(user.connect("cursor", "--print")["config"])["mcpServers"]["keryx"]
    assert entry == {"type": "stdio", "command": KERYX, "args": ["mcp"], "env": {"KERYX_TOKEN": "<token>", **homes}}


def test_what_the_user_added_to_the_entry_stays(user):
    own = 'args = ["mcp", "--toolsets", "tasks"]  # no actions\ndefault_tools_approval_mode = "prompt"\n'
    file = user.write(FILES["codex"], f'[mcp_servers.keryx]\ncommand = "keryx"\n{own}env = {{ A = "b" }}\n')
    user.connect("codex")
    entry = tomllib.loads(file.read_text())["mcp_servers"]["keryx"]
    assert own in file.read_text()
    assert (entry["command"], list(entry["env"])) == (KERYX, ["A", "KERYX_TOKEN"])


@pytest.mark.parametrize("client", FILES)
def test_print_shows_a_placeholder_and_writes_nothing(user, client):
    (user.home / ".hermes").mkdir()
    status, out, err = user.run("connect", client, "--print")
    assert status == 0
    assert FILES[client] in err
    assert KERYX in out
    assert "<token>" in out
    shown = user.connect(client, "--print")
    assert (shown["config"], shown["token"]) == (out, None)
    assert list(user.home.rglob("*")) == [user.home / ".hermes"]
