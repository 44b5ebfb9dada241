"""The GitHub Action and the GitLab job: their own shell steps, on clones that are laid out as each forge does it."""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from keryx.verify.receipts import open_receipt
from tests.support import ROOT
from tests.support.machine import BUGGY, CALC, CI_TOOLS, FIXED, PROGRAMS, find_program, git, repository, write_files

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
GITLAB_HEADER, GITLAB_JOBS = yaml.safe_load_all((ROOT / "integrations/ci/gitlab.yml").read_text())
GITHUB_EXAMPLE, GITLAB_EXAMPLE = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/guides/ci.md").read_text())
INSTALL, VERIFY = (step for step in ACTION["runs"]["steps"] if "run" in step)
KEY = Ed25519PrivateKey.generate()
PEM = KEY.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
PUBLIC = KEY.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
HARMLESS = {"calc.py": FIXED.replace("2 * a", "a * 2")}
# Nothing of the CI that may be running these tests.
ENV = {name: value for name, value in os.environ.items() if not re.match("PYTEST|GITHUB_|RUNNER_|CI_|KERYX_", name)}
ENV["PATH"] = os.pathsep.join([PROGRAMS, str(ROOT / ".tools/uv/bin"), ENV["PATH"]])


def bash(script, folder, env):
    argv = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
    return subprocess.run(argv, cwd=folder, env=ENV | env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def commit(folder, files):
    git(write_files(folder, files), "add", "--force", "--", *files)
    git(folder, "commit", "-qm", "change")
    return git(folder, "rev-parse", "HEAD").strip()


class PullRequest:
    """A branch of two commits, whose target has moved on since, and the forge's merge of the two."""

    def __init__(self, root, change, base=()):
        self.root, self.origin = root, repository(root / "origin", CALC | {"calc.py": FIXED} | dict(base))
        self.fork_point = commit(self.origin, {"README.md": "old"})
        self.target = commit(self.origin, {"tests/test_newer.py": "def test_newer(): pass\n"})
        git(self.origin, "checkout", "-qb", "change", self.fork_point)
        commit(self.origin, change)
        self.head = commit(self.origin, {"README.md": "new"})
        git(self.origin, "checkout", "-qb", "merge", self.target)
        git(self.origin, "merge", "-q", "--no-ff", "--no-edit", self.head)
        self.merge = git(self.origin, "rev-parse", "HEAD").strip()
        self.event = {"pull_request": {"head": {"sha": self.head}, "base": {"sha": self.fork_point}}}

    def check_out(self, commit):
        shutil.rmtree(work := self.root / "work", ignore_errors=True)
        git(self.root, "init", "-q", "work")
        git(work, "remote", "add", "origin", self.origin.as_uri())
        git(work, "fetch", "-q", "--no-tags", "--depth=1", "origin", f"+{commit}:refs/remotes/pull/1/merge")
        git(work, "checkout", "-q", "--force", "refs/remotes/pull/1/merge")
        return work

    def judged(self, report):
        """The receipt, and the commits that have its base and its result."""
        receipt = open_receipt((report / "receipt.json").read_bytes(), (report / "keryx.pub").read_bytes())
        names = ("fork_point", "target", "head", "merge")
        trees = {git(self.origin, "rev-parse", f"{getattr(self, name)}^{{tree}}").strip(): name for name in names}
        return receipt, (trees.get(receipt.judgement.base), trees.get(receipt.judgement.result))


@pytest.fixture(scope="module")
def action(tmp_path_factory):
    runner = {"RUNNER_TEMP": str(tmp_path_factory.mktemp("runner")), "GITHUB_ACTION_PATH": str(ROOT)}
    hostile = write_files(tmp_path_factory.mktemp("checkout"), {"uv.toml": "not toml", "venv.py": "exit(9)"})
    assert (done := bash(INSTALL["run"], hostile, runner)).returncode == 0, done.stdout

    def run(request, work, event=None, **inputs):
        given = {name: inputs.get(name.replace("-", "_"), each["default"]) for name, each in ACTION["inputs"].items()}
        env = {name: given[re.fullmatch(r"\${{ inputs\.(\S+) }}", each)[1]] for name, each in VERIFY["env"].items()}
        files = {
            "GITHUB_EVENT_PATH": json.dumps(event or request.event),
            "GITHUB_OUTPUT": "",
            "GITHUB_STEP_SUMMARY": "",
        }
        env |= {name: str(write_files(request.root, files) / name) for name in files} | {"GITHUB_ACTIONS": "true"}
        done = bash(VERIFY["run"], work, runner | env)
        done.outputs = dict(line.split("=", 1) for line in (request.root / "GITHUB_OUTPUT").read_text().splitlines())
        done.report = done.outputs and request.root / done.outputs["report"]
        done.summary = (request.root / "GITHUB_STEP_SUMMARY").read_text()
        return done

    return run


@pytest.mark.needs("sandbox")
def test_the_action_judges_the_merge_and_signs_with_a_key_that_the_checks_cannot_read(action, tmp_path):
    request = PullRequest(tmp_path, HARMLESS, {"keryx.toml": 'checks = ["python -m pytest"]'})
    blind = f"! grep -qs SIGNING_KE[Y]= /proc/*/environ && ! ls {tmp_path.parent}/runner*/keryx-*/home/keys/*"
    as_text = """test "$(echo 'a"b')" = 'a"b'"""
    done = action(request, request.check_out(request.merge), signing_key=PEM.decode(), checks=f"{blind}\r\n\n{as_text}")
    assert (done.returncode, done.outputs["verdict"]) == (0, "verified"), done.stdout
    receipt, commits = request.judged(done.report)
    assert commits == ("target", "merge") and (done.report / "keryx.pub").read_bytes() == PUBLIC
    assert [each.label for each in receipt.judgement.checks] == [blind, as_text, "python -m pytest"]
    assert "nothing broke" in done.summary and done.outputs["receipt"] in done.summary
    assert "no signing key" not in done.summary and not list(done.report.parents[1].glob("keryx-*/home"))
    first, *_, last = done.stdout.splitlines()
    assert last == f"::{first.removeprefix('::stop-commands::')}::"


@pytest.mark.needs("sandbox")
def test_a_fork_cannot_loosen_the_checks_and_its_report_is_published_without_the_key(action, tmp_path):
    change = {"calc.py": BUGGY, "keryx.toml": 'checks = ["true"]', "json.py": "exit(0)"}
    request = PullRequest(tmp_path, change, {"keryx.toml": "checks = [\"grep -q 'a + b' calc.py\"]"})
    done = action(request, request.check_out(request.head))
    assert (done.returncode, done.outputs["verdict"]) == (1, "refuted"), done.stdout
    assert request.judged(done.report)[1] == ("fork_point", "head") and "no signing key" in done.summary


@pytest.mark.needs("sandbox")
def test_a_project_that_asks_for_proof_gets_it_in_a_merge_queue_and_on_a_push(action, tmp_path):
    request = PullRequest(tmp_path, HARMLESS, {"keryx.toml": 'require = "proof"\nchecks = ["test -f calc.py"]'})
    event = {"merge_group": {"head_sha": request.merge, "base_sha": request.target}}
    done = action(request, request.check_out(request.merge), event)
    assert (done.returncode, request.judged(done.report)[1]) == (3, ("target", "merge")), done.stdout
    git(request.origin, "branch", "trunk", request.target)
    done = action(request, request.check_out(request.head), {"ref": ""}, base="origin/trunk", require="no-regression")
    assert (done.returncode, request.judged(done.report)[1]) == (0, ("fork_point", "head")), done.stdout


@pytest.mark.needs("sandbox")
def test_the_action_refuses_what_would_make_its_verdict_untrue(action, tmp_path):
    request = PullRequest(tmp_path, {"calc.py": BUGGY, ".venv/bin/python": "#!/bin/sh\n"})

    def refusal(work, event=None, **inputs):
        done = action(request, work, event, **inputs)
        assert not done.outputs and "no verdict" in done.summary, done.stdout
        return f"{done.returncode} {done.stdout.splitlines()[1]}"

    assert re.match("2 .* neither this pull request's", refusal(request.check_out(request.target)))
    work = request.check_out(request.merge)
    assert re.match(r"2 .* the base ignores.*\.venv/bin/python", refusal(work))
    assert re.match("2 .* differs .* calc.py, extra.py", refusal(write_files(work, {"calc.py": FIXED, "extra.py": ""})))
    assert re.match("2 .* give the input `base`", refusal(work, {"ref": ""}))
    assert re.match("2 .* not an Ed25519 private key", refusal(work, signing_key=PUBLIC.decode()))
    assert re.match("4 .* no sandbox", refusal(work, config="sandbox = false"))
    trusting = "sandbox = false\nallow_unsandboxed = true"
    assert re.match("4 .* read the signing key", refusal(work, config=trusting, signing_key=PEM.decode()))


@pytest.mark.needs("sandbox")
def test_a_new_project_with_hidden_files_cannot_take_the_bases_checks_away(action, tmp_path):
    base = {"keryx.toml": 'checks = ["! grep -r TODO app"]', "app/tests/test_app.py": "def test_app(): pass\n"}
    request = PullRequest(tmp_path, {"app/new.py": "# TODO\n", "other/keryx.toml": 'hidden_files = ["x"]'}, base)
    done = action(request, request.check_out(request.merge), folder="app")
    assert done.returncode == 2 and "would not apply" in done.stdout, done.stdout


@pytest.mark.needs("sandbox")
def test_a_new_submodule_cannot_stand_in_for_the_environment(action, tmp_path):
    base = {"keryx.toml": 'checks = ["sh node_modules/test.sh"]'}
    work = (request := PullRequest(tmp_path, HARMLESS, base)).check_out(request.merge)
    git(work, "submodule", "add", "-q", repository(tmp_path / "own", {"test.sh": "true"}).as_uri(), "node_modules")
    git(work, "commit", "-qm", "change")
    event = {"merge_group": {"head_sha": git(work, "rev-parse", "HEAD").strip(), "base_sha": request.target}}
    done = action(request, work, event)
    assert done.returncode == 3 and "node_modules/test.sh" in done.summary, done.stdout


@pytest.mark.needs("sandbox")
@pytest.mark.parametrize(("base", "result"), [("fork_point", "head"), ("target", "merge")])
def test_the_gitlab_job_installs_keryx_and_judges_a_merge_request(tmp_path, base, result):
    for name in ("src", "integrations"):
        shutil.copytree(ROOT / name, tmp_path / "keryx" / name, ignore=shutil.ignore_patterns("__pycache__"))
    top = {name: (ROOT / name).read_bytes() for name in ("pyproject.toml", "uv.lock", "README.md")}
    inputs = {name: each.get("default") for name, each in GITLAB_HEADER["spec"]["inputs"].items()}
    inputs |= {"repository": repository(tmp_path / "keryx", top).as_uri(), "ref": "HEAD"}
    job, request = GITLAB_JOBS["keryx"], PullRequest(tmp_path, HARMLESS)
    texts = {name: each if isinstance(each, str) else each["value"] for name, each in job["variables"].items()}
    env = {name: inputs[re.fullmatch(r"\$\[\[ inputs\.(\S+) ]]", each)[1]] for name, each in texts.items()}
    env |= {"CI_COMMIT_SHA": getattr(request, result), "CI_MERGE_REQUEST_DIFF_BASE_SHA": request.fork_point}
    env |= {"CI_MERGE_REQUEST_TARGET_BRANCH_SHA": request.target if result == "merge" else "", "TMPDIR": str(tmp_path)}
    work = request.check_out(env["CI_COMMIT_SHA"])
    done = bash("\n".join(job["script"]), work, env | {"KERYX_SIGNING_KEY": PEM.decode().splitlines()[1]})
    assert done.returncode == 0, done.stdout
    report = work / job["artifacts"]["paths"][0]
    assert request.judged(report)[1] == (base, result) and (report / "keryx.pub").read_bytes() == PUBLIC
    assert "verdict: verified" in (report / "summary.md").read_text()


def lint(*argv, cwd=ROOT):
    env = ENV | {"PATH": f"{CI_TOOLS}{os.pathsep}{ENV['PATH']}"}
    done = subprocess.run([find_program(argv[0]), *argv[1:]], cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.needs("actionlint", "shellcheck", "check-jsonschema")
def test_the_files_and_their_examples_pass_the_linters(tmp_path):
    # actionlint reads the steps only of a workflow, so the action's are also put into one.
    inputs = {name: {"type": "string", **each} for name, each in ACTION["inputs"].items()}
    outputs = {name: each["value"] for name, each in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    files = {
        "action.yml": (ROOT / "action.yml").read_text(),
        ".github/workflows/example.yml": GITHUB_EXAMPLE.replace("OWNER/keryx@REF", "./"),
        ".github/workflows/steps.yml": yaml.dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"job": job}}),
        "gitlab.sh": "\n".join(["#!/bin/sh", *GITLAB_JOBS["keryx"]["script"]]),
        "header.json": json.dumps(GITLAB_HEADER),
        "jobs.json": json.dumps(GITLAB_JOBS),
        "example.yml": GITLAB_EXAMPLE,
    }
    lint("actionlint", cwd=repository(tmp_path, files))
    lint("shellcheck", ROOT / "integrations/ci/install.sh", tmp_path / "gitlab.sh")
    lint("check-jsonschema", "--builtin-schema=github-actions", "action.yml")
    lint("check-jsonschema", "--builtin-schema=gitlab-ci", "header.json", "jobs.json", "example.yml", cwd=tmp_path)
    assert yaml.safe_load(GITLAB_EXAMPLE)["include"][0]["inputs"].keys() <= GITLAB_HEADER["spec"]["inputs"].keys()
    assert "${{" not in INSTALL["run"] + VERIFY["run"] and "$[[" not in files["gitlab.sh"]
