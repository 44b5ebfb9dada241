"""A real Gitea on the loopback address, with SQLite, and one user."""

import os
import socket
import subprocess
import uuid

import httpx2

from tests.support.machine import find_program, git, until

USER, PASSWORD = "owner", "a password: 0f the owner"
_CONFIG = """\
RUN_MODE = prod
WORK_PATH = {folder}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


class Gitea:
    """In a test:

    remote = gitea.repository(calc)       # also calc's `origin`
    env = machine.env | gitea.env         # for `git push`, a hub, or `forge_of`
    url = gitea.issue(remote, "A title", "Its body", comments=["More"])
    [pull] = gitea.pull_requests(remote)  # as the API gives them
    """

    def __init__(self, folder):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        self.url, self._folder = f"http://127.0.0.1:{port}", folder
        (folder / "app.ini").write_text(_CONFIG.format(folder=folder, port=port))
        self._command = [find_program("gitea"), "--work-path", str(folder), "--config", str(folder / "app.ini")]
        self._own_env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        self._run("migrate")
        made = self._run(
            *("admin", "user", "create", "--username", USER, "--password", PASSWORD, "--email", "owner@example.org"),
            *("--must-change-password=false", "--access-token"),
        )
        self.token = made.partition("Access token was successfully created...")[2].split()[0]
        (folder / "credentials").write_text(f"http://{USER}:{self.token}@127.0.0.1%3a{port}\n")
        self._helper = f"store --file={folder / 'credentials'}"
        self.env = {
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": "credential.helper",
            "GIT_CONFIG_VALUE_0": self._helper,
        }
        self.git_config = f"[credential]\n\thelper = {self._helper}\n"
        """The same login as `env`, for a ~/.gitconfig."""
        self._http = httpx2.Client(
            base_url=f"{self.url}/api/v1", headers={"Authorization": f"token {self.token}"}, timeout=60, trust_env=False
        )
        with (folder / "log").open("w") as log:
            self._server = subprocess.Popen([*self._command, "web"], env=self._own_env, stdout=log, stderr=log)

    def _run(self, *arguments):
        done = subprocess.run([*self._command, *arguments], env=self._own_env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def is_up(self):
        assert self._server.poll() is None, (self._folder / "log").read_text()
        try:
            return self._http.get("version").is_success
        except httpx2.TransportError:
            return False

    def stop(self):
        self._http.close()
        self._server.kill()
        self._server.wait()

    def api(self, method, path, **body):
        answer = self._http.request(method, path, json=body or None)
        assert answer.is_success, answer.text
        return answer.json() if answer.content else None

    def api_path(self, remote):
        return "repos" + remote.removeprefix(self.url).removesuffix(".git")

    def repository(self, checkout, private=True):
        """Push the checkout's branch to a new repository, which becomes its `origin`, and return that remote's URL."""
        branch = git(checkout, "branch", "--show-current").strip()
        name = f"project-{uuid.uuid4().hex[:8]}"
        remote = self.api("POST", "user/repos", name=name, private=private, default_branch=branch)["clone_url"]
        git(checkout, "remote", "add", "origin", remote)
        self.git(checkout, "push", "-qu", "origin", branch)
        until(lambda: not self.api("GET", self.api_path(remote))["empty"])
        return remote

    def git(self, checkout, *arguments):
        """Run git with the user's login."""
        return git(checkout, "-c", f"credential.helper={self._helper}", *arguments)

    def issue(self, remote, title, body="", comments=()):
        issue = self.api("POST", f"{self.api_path(remote)}/issues", title=title, body=body)
        for comment in comments:
            self.api("POST", f"{self.api_path(remote)}/issues/{issue['number']}/comments", body=comment)
        return issue["html_url"]

    def pull_requests(self, remote, state="open"):
        return self.api("GET", f"{self.api_path(remote)}/pulls?state={state}&sort=oldest")
