"""What the file tools reach, and what no level does."""

import asyncio
import base64
import json
import os

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from keryx.core.redaction import is_secret_name
from tests.support.machine import git, repository, write_files
from tests.support.operator import KEY

SECRETS = [
    ".env",
    ".ENV",
    "a/.env.local",
    "Auth.JSON",
    ".ssh/config",
    ".AWS/config",
    "mcp-tokens/x",
    "vault/x",
    ".git/x",
]


@pytest.mark.parametrize(
    "name",
    [
        ".env ",
        ".env.bak",
        "prod.env",
        "auth.json.corrupt",
        "google_token.json",
        "tokens.db",
        "id_rsa",
        "\uff0eenv",
        "hermes-vault-data",
        "vault.db",
        "a.pem",
        "credentials",
    ],
)
def test_a_secrets_name_is_known(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    [
        ".env.example",
        "tokenizer.json",
        "secrets.py",
        "auth.py",
        "author.json",
        "id_rsa.pub",
        "environment.yml",
        "vault.md",
    ],
)
def test_an_ordinary_name_is_not_taken_for_one(name):
    assert not is_secret_name(name)


def test_no_level_reaches_a_secret_by_any_way(op, tmp_path):
    write_files(op.work, dict.fromkeys(SECRETS, "needle") | {"plain.txt": "needle", "dotfiles/mine": "needle"})
    (op.home / "auth.json").symlink_to(op.work / "dotfiles/mine")
    (op.work / "link").symlink_to(".env")
    (op.work / "folder").symlink_to(".ssh")
    os.link(op.home / ".env", op.work / "hard")
    op.configure(paths=["/"])
    others = [
        "link",
        "folder/config",
        "hard",
        "dotfiles/mine",
        "a/../.env",
        "../hermes/config.yaml",
        "../hermes/STATE.DB",
    ]
    paths = [op.work / each for each in (*SECRETS, *others)] + [op.hub.home / "config.toml", "/proc/self/environ"]
    edit = {"old_string": "needle", "new_string": "x"}
    tools = {
        "read_file": {},
        "export_file": {},
        "search_files": {"pattern": "."},
        "owner_patch": edit,
        "owner_write_file": {"content": "x"},
    }
    for tool, arguments in tools.items():
        assert [
            path for path in paths if "secret path" not in op.refusal(tool, level="owner", path=path, **arguments)
        ] == []
    for search in ({"pattern": "needle|shop-|provider-key"}, {"pattern": "*", "target": "files"}):
        assert [hit["path"] for hit in op("search_files", path=tmp_path, **search)["matches"]] == [
            f"{op.work}/plain.txt"
        ]


def test_only_the_allowed_folders_and_profiles_are_within_reach(op, tmp_path):
    write_files(tmp_path, {"work-private/a": "x", "work/private/a": "x", "work/a": "x"})
    write_files(op.add_profile("other"), {"SOUL.md": "x"})
    (op.work / "out").symlink_to(tmp_path / "work-private")
    for path in ("../work-private/a", "out/a", tmp_path / "missing"):
        assert "reach only" in op.refusal("read_file", path=path)
    op.configure(paths=[str(op.work), str(op.home)], denied_paths=[str(op.work / "private")], profiles=["default"])
    assert op("read_file", path="a")["content"] == "x\n"
    for path in ("private/a", "PRIVATE/a", op.home / "profiles/other/SOUL.md"):
        assert "secret path" in op.refusal("read_file", path=path)
    assert "not among" in op.refusal("skill_list", profile="other")


def test_a_file_is_read_in_pages_with_its_keys_masked(op):
    pem = "-----BEGIN PRIVATE KEY-----\nAAAA\nBBBB\n-----END PRIVATE KEY-----"
    write_files(op.work, {"a": f"\ufeffone\r\n{KEY}\r\n{pem}\nlast", "long": "x" * 150_000 + "\ny"})
    page = op("read_file", path="a", limit=2)
    assert (page["content"], page["total_lines"], page["next_offset"]) == ("one\n[redacted]\n", 7, 3)
    assert op("workspace_read", path="a", offset=4)["content"] == "\n\n\nlast\n"
    assert op("read_file", path="long")["next_offset"] == 2
    assert op("search_files", pattern=f"{KEY[:12]}|AAAA")["matches"] == []
    assert "not in the file" in op.refusal("workspace_patch", path="a", old_string=KEY[:12], new_string="")
    assert [hit["line"] for hit in op("search_files", pattern=r"^(one|l\w+)$")["matches"]] == [1, 7]


def test_what_cannot_be_read_is_named(op):
    write_files(op.work, {"bin": b"\x89PNG\0", "latin": b"caf\xe9", "a": "a" * 5_000})
    os.mkfifo(op.work / "pipe")
    causes = {
        "bin": "binary",
        "latin": "not UTF-8",
        ".": "a folder",
        "pipe": "not a regular file",
        "no": "no file",
        "n" * 300: "too long",
    }
    assert {path: cause for path, cause in causes.items() if cause not in op.refusal("read_file", path=path)} == {}
    assert "unclosed group" in op.refusal("search_files", pattern="(")
    assert op("search_files", pattern="(a*)*b")["matches"] == []


def test_a_file_is_exported_byte_for_byte_to_the_sdks_client(op):
    content = base64.b64decode("/AIza" + "x" * 35) + os.urandom(1 << 20)  # in base64 it looks like a key
    write_files(op.work, {"a b.pdf": content, "big": bytes((4 << 20) + 1), "leak": KEY})

    async def export():
        async with httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {op.token('workspace')}"}, trust_env=False
        ) as http:
            transport = streamable_http_client(f"{op.hub.address['url']}/mcp?toolsets=operator", http_client=http)
            async with Client(transport) as client:
                return await client.call_tool("hermes_export_file", {"path": "a b.pdf"})

    about, file = asyncio.run(export()).content
    assert base64.b64decode(file.resource.blob) == content and file.resource.mime_type == "application/pdf"
    assert json.loads(about.text)["size_bytes"] == len(content)
    assert "limit is 4,194,304" in op.refusal("export_file", path="big")
    assert "credential" in op.refusal("export_file", path="leak")
    op.configure(export_max_bytes=16 << 20)
    assert op("export_file", path="big")["size_bytes"] == (4 << 20) + 1


def test_git_shows_no_secret_and_runs_nothing_of_the_repositorys(op, tmp_path):
    repository(op.work, {"sub/a.txt": "one\n", "sub/.env": "A=old\n", ".gitattributes": "* filter=x diff=x\n"})
    for key in ("filter.x.clean", "filter.x.process", "diff.x.textconv", "diff.external", "core.fsmonitor"):
        git(op.work, "config", key, f"touch {tmp_path}/ran; cat")
    git(op.work, "config", "filter.x.required", "true")
    write_files(op.work, {"sub/a.txt": "two\n", "sub/.env": "A=new\n", "sub/b": ""})
    status, diff = op("git_status", workdir="sub"), op("git_diff", workdir="sub")
    assert status["output"].splitlines()[1:] == [" M sub/a.txt", "?? sub/b"] and status["secret_files"] == 1
    assert "+two" in diff["output"] and "A=" not in diff["output"]
    assert op("git_diff", workdir=".", pathspec="sub/.env")["output"] == ""
    assert "1 file changed" in op("git_diff", workdir=".", stat=True)["output"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.needs("sandbox")
def test_tests_run_in_a_copy_without_secrets(op):
    test = "import os\ndef test_it():\n    open('made', 'w')\n    assert sorted(os.listdir('data')) == ['a']\n"
    write_files(op.work, {"test_it.py": test, "data/a": "", "data/auth.json": "{}"})
    assert "1 passed" in op.do("workspace_run_test", command="pytest -q")["result"]["output"]
    assert op.outcome("workspace_run_test", command="pytest -k none")["status"] == "failed"
    assert not (op.work / "made").exists()
    for command in ("rm -rf .", "pytest && rm x", "python -c 1"):
        assert "must be one command" in op.refusal("workspace_run_test", command=command)


@pytest.mark.needs("sandbox")
def test_the_owners_command_runs_on_the_host_and_finds_no_secret(op, tmp_path):
    write_files(op.work, {"deep/.env": "needle", "plain": "needle"})
    for command in ("cat deep/.env", "cat deep/.E'N'V", "ls $HOME/.ssh", f"cp {op.hub.home}/hub.json ."):
        assert "secret path" in op.refusal("owner_run_command", level="owner", command=command, workdir=op.work)
    command = f"grep -rl -e needle -e SHOP_TOKEN {tmp_path} 2>/dev/null | tee ../found"
    op.do("run_command", level="owner", command=command, workdir=op.work)
    assert (tmp_path / "found").read_text() == f"{op.work}/plain\n"
    assert op.outcome("owner_run_command", level="owner", command="sleep 60", timeout=1)["status"] == "unknown"
