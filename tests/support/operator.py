"""A Hermes install of a test's own, and an MCP client with a level."""

import contextlib
import os
import sqlite3
import subprocess

import yaml

from keryx.access.tokens import create_token
from tests.support.machine import HERMES, write_files
from tests.support.mcp_wire import Wire

ALL = "hermes,sessions,status,operator"
KEY = "provider-key-7f3a9c1e5b"
PERMIT = 'permit (principal, action, resource == System::"keryx:operator");'
SKILL = "---\nname: {name}\ndescription: Brew tea.\n---\n\nBoil the water first.\n"


class Refused(Exception):
    pass


class Operator:
    def __init__(self, desk, model, folder):
        self.desk, self.hub, self.model = desk, desk.hub, model
        self.home, self.work = folder / "hermes", folder / "work"
        self.work.mkdir()
        self.add_profile("default")
        self._tokens = {}
        self.configure()

    def add_profile(self, name):
        home = self.model.write_hermes_home(
            self.home if name == "default" else self.home / "profiles" / name, api_key=KEY
        )
        config = yaml.safe_load((home / "config.yaml").read_text())
        return write_files(
            home, {"config.yaml": f"# Mine.\n{yaml.safe_dump(config)}", ".env": "SHOP_TOKEN=shop-9d8c7b6a\n"}
        )

    def configure(self, policy=PERMIT, **settings):
        runners = {"own": {"kind": "hermes", "hermes_home": str(self.home)}}
        self.desk.declare(
            settings={"workspaces": [str(self.work)], "runners": runners, "operator": {"runner": "own", **settings}}
        )
        self.desk.policy(policy)

    def token(self, level, role="agent"):
        if (name := f"{role}-{level}") not in self._tokens:
            self._tokens[name] = create_token(self.hub.store, name, role, self.desk.project, level=level)
        return self._tokens[name]

    def wire(self, level="workspace", toolsets=ALL, role="agent"):
        wire = Wire(self.hub, self.token(level, role))
        wire.path = f"/mcp?toolsets={toolsets}"
        return wire

    def __call__(self, tool, /, level="workspace", toolsets=ALL, role="agent", **arguments):
        plain = {name: str(each) if isinstance(each, os.PathLike) else each for name, each in arguments.items()}
        answer = self.wire(level, toolsets, role).ask("tools/call", name=f"hermes_{tool}", arguments=plain)
        if "structuredContent" not in answer:
            raise Refused(answer["content"][0]["text"])
        return answer["structuredContent"]

    def refusal(self, tool, /, **arguments):
        try:
            answer = self(tool, **arguments)
        except Refused as refused:
            return str(refused)
        raise AssertionError(f"not refused: {answer}")

    def outcome(self, tool, /, **arguments):
        """Of the real change, which a person approves if the policy asks."""
        action = {"id": self(tool, dry_run=False, **arguments)["action_id"]}
        if self.desk.get(action)["status"] == "waiting":
            assert self.desk.decide(action)[0] == 200
        while (action := self.desk.outcome(action))["status"] in ("approved", "running"):
            pass
        return action

    def do(self, tool, /, **arguments):
        action = self.outcome(tool, **arguments)
        assert action["status"] == "succeeded", action["result"] or action["reasons"]
        return action

    def undo(self, action, **arguments):
        return self.do("undo", action_id=action["id"], **arguments)

    def answer(self, tool, /, **arguments):
        """Of a turn of Hermes, however long it takes."""
        answer = self(tool, **arguments)
        while answer["next"]:
            answer = self("session_job_result", job_id=answer["job_id"])
        return answer

    def hermes(self, *words, profile="default"):
        """The user's own."""
        env = os.environ | {"HERMES_HOME": str(self.home), "HOME": str(self.home.parent)}
        done = subprocess.run([HERMES, "-p", profile, *words], env=env, cwd=self.work, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr


@contextlib.contextmanager
def database(file):
    with contextlib.closing(sqlite3.connect(file)) as connection, connection:
        yield connection


def add_session(connection, session_id, *messages, **columns):
    """Each message is a role and its text, and perhaps more columns."""

    def insert(table, row):
        connection.execute(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()]
        )

    insert(
        "sessions", {"id": session_id, "source": "cli", "started_at": 1e9, "message_count": len(messages), **columns}
    )
    for role, content, *more in messages:
        insert(
            "messages", {"session_id": session_id, "role": role, "content": content, "timestamp": 1e9, **dict(*more)}
        )


def to_newer_layout(connection):
    """Schema 33's index has a column for each field and no text. System prompts have a table."""
    for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
        connection.execute(f"DROP TRIGGER {name}")
    connection.executescript("""
        DROP TABLE messages_fts; DROP TABLE messages_fts_trigram;
        CREATE VIRTUAL TABLE messages_fts USING fts5(
            content, tool_name, tool_calls, content=messages, content_rowid=id);
        INSERT INTO messages_fts (messages_fts) VALUES ('rebuild');
        CREATE TRIGGER messages_fts_insert AFTER INSERT ON messages BEGIN
            INSERT INTO messages_fts (rowid, content, tool_name, tool_calls)
            VALUES (new.id, new.content, new.tool_name, new.tool_calls);
        END;
        CREATE TABLE system_prompts (hash TEXT PRIMARY KEY, prompt TEXT NOT NULL);
        ALTER TABLE sessions DROP COLUMN system_prompt;
        ALTER TABLE sessions ADD COLUMN system_prompt_hash TEXT REFERENCES system_prompts (hash);
        ALTER TABLE messages ADD COLUMN display_kind TEXT;
        UPDATE schema_version SET version = 33;
    """)
