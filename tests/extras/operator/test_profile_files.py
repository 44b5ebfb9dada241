"""Skills, memory, config.yaml and .env, and that Hermes uses what was written."""

import json

import pytest
import yaml
from dotenv import dotenv_values

from tests.support.machine import script, terminal, write_files
from tests.support.operator import KEY, SKILL, database

TEA = SKILL.format(name="tea")


@pytest.mark.needs("hermes")
def test_hermes_starts_with_the_config_and_has_the_skill_the_memory_and_the_variable(op):
    home = op.add_profile("shop")
    op.do("skill_create", name="tea", content=TEA)
    op.do("skill_patch", name="tea", old_string="the water", new_string="fresh water")
    op.do("skill_write_file", name="tea", file_path="references/kinds.md", file_content="Sencha")
    op.do("skill_copy", source_profile="default", target_profile="shop", name="tea")
    op.do("memory", action="add", content="The kettle is blue.", profile="shop")
    op.do("config_set", profile="shop", key_path="model.default", value="priced")
    op.do("env_set_nonsecret", profile="shop", key="SHOP_MOTTO", value="it's # hot")
    steps = [{"tool": "skill_view", "args": {"name": "tea"}}, terminal("echo $SHOP_MOTTO"), {"say": "Done."}]
    op.hermes("chat", "-Q", "-q", script(steps), profile="shop")
    with database(home / "state.db") as state:
        ((model, prompt),) = state.execute("SELECT model, system_prompt FROM sessions")
        prompt = prompt or str(list(state.execute("SELECT prompt FROM system_prompts")))  # in newer Hermes
        skill, variable = (row[0] for row in state.execute("SELECT content FROM messages WHERE role = 'tool'"))
    assert model == "priced" and "The kettle is blue." in prompt and "Brew tea." in prompt
    assert "Boil fresh water" in skill and "references/kinds.md" in skill and "it's # hot" in variable


def test_a_skill_that_hermes_would_not_load_is_refused(op):
    write_files(op.home, {"skills/drinks/tea/SKILL.md": TEA})
    bad = {
        "Just text": "front matter",
        "---\nname: a\n---\nx": "`description`",
        "---\nname: [\n---\nx": "line 2",
        TEA: "another skill's name",
    }
    assert [
        text for text, cause in bad.items() if cause not in op.refusal("skill_create", name="new", content=text)
    ] == []
    for name, cause in {"tea": "already", "drinks": "already", "../x": "pattern", "": "pattern"}.items():
        assert cause in op.refusal("skill_create", name=name, content=SKILL.format(name="x"))
    assert "front matter" in op.refusal("skill_patch", name="tea", old_string="description", new_string="about")
    for path, cause in {"../../../SOUL.md": "relative path", "x.md": "under one of", "scripts/.env": "secret"}.items():
        assert cause in op.refusal("skill_write_file", name="tea", file_path=path, file_content="x")
    assert "no profile `nope`" in op.refusal("skill_list", profile="nope")


def test_a_skill_is_listed_compared_synced_deleted_and_brought_back_whole(op, tmp_path):
    files = {
        "SKILL.md": "\ufeff" + TEA.replace("\n", "\r\n"),
        "assets/a.png": b"\0\xff",
        "scripts/run": "#!/bin/sh",
        ".env": "A=1",
    }
    folder = write_files(op.add_profile("shop") / "skills/drinks/green", files)
    (folder / "scripts/run").chmod(0o755)
    (folder / "assets/out").symlink_to(write_files(tmp_path, {"private": "x"}) / "private")
    assert op("skill_list", profile="shop")["skills"] == [
        {"name": "tea", "description": "Brew tea.", "folder": "drinks/green"}
    ]
    assert "leads out" in op.refusal("skill_view", profile="shop", name="tea", file_path="assets/out")
    assert (
        "+Pour the"
        in op("skill_diff", level="read_only", profile="shop", name="tea", old_string="Boil", new_string="Pour")["diff"]
    )
    copy = write_files(op.home / "skills/tea", {"SKILL.md": TEA, "references/stale": "x"})
    op.do("skill_sync_to_default", source_profile="shop", name="tea")
    assert op("skill_view", name="tea")["files"] == ["SKILL.md", "assets/a.png", "scripts/run"]
    deletion = op.do("skill_delete", name="tea")
    assert not copy.exists()
    op.undo(deletion)
    assert (copy / "assets/a.png").read_bytes() == b"\0\xff" and (copy / "scripts/run").stat().st_mode & 0o777 == 0o755
    op.do("skill_edit", name="tea", content=TEA + "Wait.")
    assert op("skill_view", name="tea")["content"].endswith("Wait.")


def test_memory_is_searched_and_kept_in_hermess_form_and_limit(op):
    file = write_files(op.home, {"memories/USER.md": "Likes tea\r\n§\r\nLikes Rust\r\n"}) / "memories/USER.md"
    assert op("memory", level="read_only", action="search", target="user", content="TEA likes")["entries"] == [
        "Likes tea"
    ]
    assert "2 entries" in op.refusal("memory", action="remove", target="user", old_text="Likes")
    assert "limit is 1,375" in op.refusal("memory", action="add", target="user", content="x" * 1_400)
    assert "only §" in op.refusal("memory", action="add", content="a\n§\nb")
    op.do("memory", action="replace", target="user", old_text="Rust", content="Likes Go")
    op.do("memory", action="add", target="user", content="Cycles")
    op.do("memory", action="remove", target="user", old_text="tea")
    assert file.read_text() == "Likes Go\n§\nCycles"


CONFIG = f"""\
# Mine.
model:
  default: scripted   # the cheap one
  api_key: {KEY}
  # old token: hunter2hunter2
agent:
  max_turns: 30
db: {{password: 4711}}
mcp_servers:
  shop: {{url: "https://me:pw@shop.example/mcp", args: [--token, abc], env: {{X: short}}}}
"""
HIDDEN = (KEY, "hunter2", "4711", "me:pw", "abc", "short")


@pytest.mark.needs("hermes")
@pytest.mark.parametrize("saved", [CONFIG, "\ufeff" + CONFIG.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_a_config_edit_keeps_comments_and_shows_no_secret(op, saved):
    file = write_files(op.home, {"config.yaml": saved}) / "config.yaml"
    first = op.do("config_set", key_path="agent.max_turns", value="45")
    assert file.read_bytes().decode() == saved.replace("30", "45")
    second = op.do("config_set", key_path="display.tool_progress", value="off")
    assert yaml.safe_load(file.read_bytes())["display"] == {"tool_progress": "off"}
    shown = [first, second, op("config_get"), op.undo(second), op.undo(first)]
    texts = json.dumps([each.get("value") or each["action"]["parameters"]["diff"] for each in shown])
    assert [each for each in HIDDEN if each in texts] == [] and file.read_bytes().decode() == saved


@pytest.mark.needs("hermes")
def test_a_config_edit_touches_no_secret_and_does_not_break_hermes(op):
    write_files(op.home, {"config.yaml": CONFIG})
    sets = [
        ("model.api_key", KEY, "is a secret"),
        ("db", {"password": 4711}, "is a secret"),
        ("new", {"token": "x"}, "a secret"),
        ("agent.system_prompt", "${SHOP_TOKEN}", "${"),
        ("agent.max_turns", "many", "a number"),
        ("agent.max_turns.x", 1, "not keys"),
        ("model.base_url", "http://elsewhere.example", "level owner"),
        ("approvals", {"mode": "off"}, "level owner"),
        ("compression.threshold", "high", "Hermes fails on that config"),
    ]
    assert [key for key, value, cause in sets if cause not in op.refusal("config_set", key_path=key, value=value)] == []
    patches = [
        (f"api_key: {KEY[:4]}", "x", "not in the file"),
        ("api_key", "note", "a secret"),
        ("old token", "old", "a secret"),
        ("max_turns: 30", "max_turns: [", "line"),
        ("agent:", "hooks:", "level owner"),
        (
            "# Mine.",
            "a: &a [1,1,1,1,1,1,1,1,1]\nb: &b [*a,*a,*a,*a,*a,*a,*a,*a]\nc: [*b,*b,*b,*b,*b,*b,*b,*b]",
            "too many values",
        ),
    ]
    assert [
        old for old, new, cause in patches if cause not in op.refusal("config_patch", old_string=old, new_string=new)
    ] == []
    asked = op(
        "config_patch", level="owner", old_string="agent:", new_string="approvals: {mode: smart}\nagent:", dry_run=False
    )
    assert (asked["status"], asked["parameters"]["level"]) == ("waiting", "owner")


def test_a_variable_is_set_in_place_and_no_secret_is_shown_set_or_copied(op):
    text = "\ufeff# Mine.\r\nSHOP_TOKEN=shop-9d8c7b6a\r\n\r\nexport COLOUR='dark red'  # warm\r\n"
    text += "ALIAS=${SHOP_TOKEN}\r\nSIZE=3"
    file, other = write_files(op.home, {".env": text}) / ".env", op.add_profile("shop")
    action = op.do("env_set_nonsecret", key="COLOUR", value="blue")
    assert "shop-" not in json.dumps(action) and file.read_bytes().decode() == text.replace("'dark red'", "blue")
    op.do("env_set_nonsecret", key="NEW", value='a\\ "b"')
    op.do("env_copy_nonsecret", source_profile="default", target_profile="shop", key="NEW")
    assert (
        dotenv_values(other / ".env") == {"SHOP_TOKEN": "shop-9d8c7b6a", "NEW": 'a\\ "b"'}
        and dotenv_values(file)["SIZE"] == "3"
    )
    for key in ("SHOP_TOKEN", "ALIAS"):
        assert "looks secret" in op.refusal(
            "env_copy_nonsecret", source_profile="default", target_profile="shop", key=key
        )
    for key, value, cause in [
        ("A", "a\nB=1", "pattern"),
        ("DB", "pg://a:b@c", "secret"),
        ("LD_PRELOAD", "x", "level owner"),
    ]:
        assert cause in op.refusal("env_set_nonsecret", key=key, value=value)
    assert op("env_status", keys=["SHOP_TOKEN", "NONE"])["variables"] == [
        {"key": "SHOP_TOKEN", "is_set": True, "is_secret": True},
        {"key": "NONE", "is_set": False, "is_secret": False},
    ]
