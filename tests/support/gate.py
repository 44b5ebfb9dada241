"""Asking and deciding over HTTP, and receivers for what the hub sends."""

import copy
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.machine import until

VERSION = {"type": "object", "required": ["version"], "properties": {"version": {"type": "string"}}}
ALLOW = 'permit (principal, action == Action::"shop.deploy", resource);'
ASK_IN_A_COPY_TOO = """
    @outcome("ask") forbid (principal, action, resource == System::"hermes");
    @outcome("ask") forbid (principal, action, resource == System::"keryx:agent");
"""
ASK = """curl -s --noproxy '*' -H "Authorization: Bearer $KERYX_TOKEN" """
PROPOSE = (
    ASK + """$KERYX_URL/v1/actions -d '{"proposal_id": "d", "wait_seconds": %d, "action": """
    """{"target_system": "shop", "operation": "deploy", "parameters": {"version": "1"}}}'"""
)


class Desk:
    """A project of its own on a hub, with an agent, two approvers and a `shop.deploy` that logs each run."""

    def __init__(self, hub, folder, project=None):
        self.hub, self.log = hub, folder / "deploys"
        self.project = project or f"p{uuid.uuid4().hex[:8]}"
        self.agent = hub.token("robot", "agent", self.project)
        self.first, self.second = (hub.token(name, "approver", self.project) for name in ("first", "second"))
        self.declare()

    def at(self, hub):
        """The same project, at another hub of the same database."""
        other = copy.copy(self)
        other.hub = hub
        return other

    def declare(self, script="cat >> $LOG", settings=None, **fields):
        deploy = {"command": ["sh", "-c", script], "parameters": VERSION, **fields}
        deploy["env"] = {"LOG": str(self.log), **fields.get("env", {})}
        self.configure({key: value for key, value in deploy.items() if value is not None}, **settings or {})

    def configure(self, deploy, **settings):
        self.hub.configure(**{"allow_unsandboxed": True, "actions": {"shop": {"deploy": deploy}}, **settings})

    def policy(self, text):
        (self.hub.home / "policy.cedar").write_bytes(text if isinstance(text, bytes) else text.encode())

    @property
    def runs(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()] if self.log.exists() else []

    def post(self, parameters=None, token=None, name="shop.deploy", **fields):
        system, operation = name.split(".")
        action = {"target_system": system, "operation": operation, "parameters": parameters or {"version": "1"}}
        body = {"proposal_id": uuid.uuid4().hex, "actor": {"agent_id": "a", "run_id": "r"}, "action": action, **fields}
        return self.hub.request("POST", "/v1/actions", body, token or self.agent)

    def propose(self, *arguments, **fields):
        status, action = self.post(*arguments, **fields)
        assert status in (200, 202), action
        return action

    def send(self, action, route, token, **body):
        return self.hub.request("POST", f"/v1/actions/{action['id']}/{route}", body, token)

    def decide(self, action, decision="accept", token=None, **body):
        return self.send(action, "decision", token or self.first, decision=decision, **body)

    def get(self, action, wait=0):
        return self.hub.request("GET", f"/v1/actions/{action['id']}?wait_seconds={wait}", token=self.first)[1]

    def outcome(self, action):
        return self.get(action, wait=50)

    def approved(self, *arguments, **fields):
        action = self.propose(*arguments, **fields)
        assert self.decide(action)[0] == 200
        return self.outcome(action)

    def inbox(self):
        return self.hub.request("GET", "/v1/inbox", token=self.first)[1]

    def waiting(self, count=1):
        """Oldest first, once there are that many."""
        return until(lambda: len(found := self.inbox()["actions"]) >= count and found[::-1])

    def submit(self, goal, workspace=None, **fields):
        body = {"goal": goal, "workspace": workspace and str(workspace), "runner": "shell", "wait_seconds": 0, **fields}
        status, task = self.hub.request("POST", "/v1/tasks", body, self.agent)
        assert status == 200, task
        return task

    def ended(self, task):
        return until(lambda: (found := self.hub.get(task, wait=5))["status"] in ("finished", "failed") and found, 200)


class Receiver(ThreadingHTTPServer):
    """Records each request. It answers with `statuses` in turn, then 200; 0 hangs up, and a 3xx leads to /moved."""

    def __init__(self, *statuses, reply=b"{}"):
        super().__init__(("127.0.0.1", 0), _Recorder)
        self.statuses, self.reply, self.requests = list(statuses), reply, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def received(self, count=1):
        until(lambda: len(self.requests) >= count)
        return self.requests


class _Recorder(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        if status := self.server.statuses.pop(0) if self.server.statuses else 200:
            self.send_response(status)
            self.send_header("Location", "/moved")
            self.send_header("Content-Length", str(len(self.server.reply)))
            self.end_headers()
            self.wfile.write(self.server.reply)

    do_GET = do_PUT = do_POST

    @property
    def json(self):
        return json.loads(self.body)

    def log_message(self, *arguments):
        pass
