"""Runs `keryx verify` on the pull request that a GitHub or GitLab job has checked out, and publishes its report.

Usage: verify.py REPORT_FOLDER. Its inputs are the variables KERYX_CI_* and KERYX_SIGNING_KEY. It runs in the Python
that install.sh made from the same checkout, so it may use Keryx's internals.
"""

import base64
import hashlib
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import tomlkit
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from keryx.cli.output import EXIT_FAILED, EXIT_OF_VERDICT, EXIT_USAGE, note
from keryx.cli.verify import local_resources
from keryx.core.documents import parse_document
from keryx.core.errors import InvalidInput, KeryxError, Unavailable
from keryx.core.files import write_atomically
from keryx.core.home import Home
from keryx.sandbox.sandbox import Sandbox
from keryx.snapshots.revision import base_from_revision
from keryx.verify.criteria import PROJECT_FILE, repository_to_work_in
from keryx.verify.findings import some
from keryx.verify.receipts import Signer
from keryx.verify.request import VerifierResources

_FLAGS = {"CHECKS": "--check", "SETUP": "--setup", "MAY_CHANGE": "--may-change", "REQUIRE": "--require"}
_VERDICTS = {status: verdict for verdict, status in EXIT_OF_VERDICT.items()}
_SUBMODULE = "160000"
_OWN_KEY = "This run had no signing key and made its own, so the signature does not show who issued the receipt."


def main(report: Path) -> int:
    key = os.environ.pop("KERYX_SIGNING_KEY", "").strip()
    with tempfile.TemporaryDirectory(prefix="keryx-", dir=os.environ.get("RUNNER_TEMP")) as scratch:
        os.environ["KERYX_HOME"] = str(Path(scratch, "home"))
        resources = _prepare_home(key)
        folder = _project_folder()
        base = _base_commit(folder)
        top = repository_to_work_in(resources.home, folder) or folder
        _require_the_bases_settings(top, base)
        _require_the_commits_files(resources, top, base)
        report.mkdir()
        flags = [
            f"{flag}={line.strip()}"
            for name, flag in _FLAGS.items()
            for line in _input(name).split("\n")
            if line.strip()
        ]
        flags += [f"--base={base}", f"--receipt={report / 'receipt.json'}", f"--summary={report / 'summary.md'}"]
        status = subprocess.call([sys.executable, "-I", "-m", "keryx", "verify", *flags], cwd=folder)
        if status not in _VERDICTS or not (report / "summary.md").exists():
            _append("GITHUB_STEP_SUMMARY", "### Keryx gave no verdict\n\nThe job's log says why.\n")
            return EXIT_USAGE if status == EXIT_USAGE else EXIT_FAILED
        (report / "keryx.pub").write_bytes(Signer(resources).public_key)
        with (report / "summary.md").open("a") as summary:
            summary.write(f"\nCommit `{_git(folder, 'rev-parse', 'HEAD')}`, compared with `{base}`.\n")
            summary.write("" if key else f"{_OWN_KEY}\n")
    digest = hashlib.sha256((report / "receipt.json").read_bytes()).hexdigest()
    _append("GITHUB_STEP_SUMMARY", (report / "summary.md").read_text())
    _append("GITHUB_OUTPUT", f"verdict={_VERDICTS[status]}\nreceipt={digest}\nreport={report}\n")
    return status


def _input(name: str) -> str:
    return os.environ.get(f"KERYX_CI_{name}", "").strip()


def _append(variable: str, text: str) -> None:
    """Add to one of the files through which a step talks to GitHub. GitLab has none."""
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(text)


def _prepare_home(key: str) -> VerifierResources:
    """Write the config and the key. `require` goes into the config, because keryx.toml outranks that and not a flag."""
    home = Home.from_environment()
    config = parse_document(_input("CONFIG").encode(), "the input `config`", ".toml")
    home.config_file.write_text(tomlkit.dumps({"require": "no-regression"} | config), encoding="utf-8")
    resources = local_resources()
    _require_a_sandbox(resources.sandbox, has_key=bool(key))
    if key:
        write_atomically(home.folder("keys") / "signing.pem", _as_pem(key))
    return resources


def _require_a_sandbox(sandbox: Sandbox, *, has_key: bool) -> None:
    if sandbox.available or (sandbox.config.allow_unsandboxed and not has_key):
        return
    cure = "remove the signing key, and " * has_key + "put `allow_unsandboxed = true` into the input `config`"
    raise Unavailable(
        f"there is no sandbox, since {sandbox.problem}. Without one the pull request's code could forge the verdict"
        f"{' and read the signing key' * has_key}. A container must be privileged. If you trust that code, {cure}"
    )


def _as_pem(key: str) -> bytes:
    """Read a PEM key, or only the line between its header and footer: GitLab masks no variable with several lines."""
    try:
        loaded = serialization.load_der_private_key(base64.b64decode(re.sub(r"-----[A-Z ]+-----", "", key)), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        loaded = None
    if not isinstance(loaded, Ed25519PrivateKey):
        raise InvalidInput(
            "the signing key is not an Ed25519 private key; `openssl genpkey -algorithm ed25519` makes one"
        )
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return loaded.private_bytes(*form)


def _project_folder() -> Path:
    folder = Path(os.path.normpath(Path.cwd() / _input("FOLDER")))
    if folder.resolve() != folder or not folder.is_dir():  # a link could lead to a project with weaker checks
        raise InvalidInput(f"the input `folder` names {folder}, which is missing or a link")
    return folder


def _git(folder: Path, *arguments: str) -> str:
    """Run git with the job's own settings, which hold the login for a fetch."""
    argv = ["git", "-c", "safe.directory=*", *arguments]
    done = subprocess.run(argv, cwd=folder, capture_output=True, env=os.environ | {"GIT_TERMINAL_PROMPT": "0"})
    if done.returncode:
        raise InvalidInput(f"`git {arguments[0]}` failed: {' '.join(done.stderr.decode(errors='replace').split())}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def _base_commit(folder: Path) -> str:
    """Return the commit from which the checkout differs by this change alone, and fetch it if it is missing."""
    head, variable = _git(folder, "rev-parse", "HEAD"), os.environ.get
    if given := _input("BASE"):
        return _merge_base(folder, given)
    if base := variable("CI_MERGE_REQUEST_TARGET_BRANCH_SHA") or variable("CI_MERGE_REQUEST_DIFF_BASE_SHA"):
        _require_checked_out(head == variable("CI_COMMIT_SHA"), head)
        return _fetched(folder, base)  # GitLab sets the first only where it has checked out a merge
    event = json.loads(Path(path).read_bytes()) if (path := variable("GITHUB_EVENT_PATH")) else {}
    if group := event.get("merge_group"):
        _require_checked_out(head == group["head_sha"], head)
        return _fetched(folder, group["base_sha"])
    if not (request := event.get("pull_request")):
        raise InvalidInput("this job is not for a pull request, so give the input `base`")
    if head == request["head"]["sha"]:
        return _merge_base(folder, request["base"]["sha"])
    # The event's base may be older than the merge. In a shallow clone, only the commit's own text has its parents.
    parents: list[str] = re.findall(
        r"(?m)^parent (\w+)$", _git(folder, "cat-file", "commit", head).partition("\n\n")[0]
    )
    _require_checked_out(parents[1:] == [request["head"]["sha"]], head)
    return _fetched(folder, parents[0])


def _require_checked_out(is_right: bool, head: str) -> None:
    if not is_right:
        raise InvalidInput(f"the checkout is at {head}, which is neither this pull request's last commit nor its merge")


def _is_shallow(folder: Path) -> bool:
    return _git(folder, "rev-parse", "--is-shallow-repository") == "true"


def _commit(folder: Path, revision: str) -> str | None:
    try:
        return _git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except InvalidInput:
        return None


def _fetch(folder: Path, revision: str, *options: str) -> str:
    try:
        _git(folder, "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", *options, "--", "origin", revision)
    except InvalidInput as error:
        cure = "let the checkout keep its login, or have it fetch the base (`fetch-depth: 0`, or `GIT_DEPTH: 0`)"
        raise InvalidInput(f"the clone lacks {revision}; {cure}. {error}") from None
    return _git(folder, "rev-parse", "FETCH_HEAD^{commit}")


def _fetched(folder: Path, commit: str) -> str:
    return _commit(folder, commit) or _fetch(folder, commit, *["--depth=1"] * _is_shallow(folder))


def _merge_base(folder: Path, revision: str) -> str:
    if _is_shallow(folder):
        _fetch(folder, _git(folder, "rev-parse", "HEAD"), "--unshallow")
    other = _commit(folder, revision) or _fetch(folder, revision.removeprefix("origin/"))
    return _git(folder, "merge-base", "HEAD", other)


def _require_the_bases_settings(top: Path, base: str) -> None:
    """Raise if the base's keryx.toml lies above `top`, the folder that Keryx would keep to.

    A keryx.toml with hidden checks keeps other projects to their own folders, and a pull request could add one.
    """
    depth = _git(top, "rev-parse", "--show-prefix").count("/")
    found = _git(top, "ls-tree", "--name-only", base, "--", *("../" * up + PROJECT_FILE for up in range(depth + 1)))
    if found and PROJECT_FILE not in found.split("\n"):
        raise InvalidInput(
            f"another keryx.toml with hidden checks or files keeps Keryx to {top}, so the base's keryx.toml above "
            "that folder would not apply. First merge a keryx.toml into the folder itself"
        )


def _require_the_commits_files(resources: VerifierResources, top: Path, base: str) -> None:
    """Raise unless Keryx would judge the commit's own files.

    It takes a file that the base ignores for the environment, so a pull request could commit a `.venv` of its own.
    """
    judged = resources.store.entries(base_from_revision(resources.store, top, base)[1]).keys()
    listed = (each.partition("\t") for each in _git(top, "ls-tree", "-r", "-z", "HEAD").split("\0")[:-1])
    modes = {path: details.split()[0] for details, _, path in listed}
    submodules = tuple(f"{path}/" for path, mode in modes.items() if mode == _SUBMODULE)
    changed = _git(top, "diff", "--name-only", "--relative", "--no-ext-diff", "-z", "HEAD").split("\0")[:-1]
    changed += sorted(path for path in judged - modes.keys() if not path.startswith(submodules))
    if changed:
        raise InvalidInput(
            f"the checkout differs from its commit in {some(changed)}. Move the step that did that into `setup`, "
            "or have the target branch's .gitignore cover what it adds"
        )
    if ignored := sorted(path for path in modes.keys() - judged if modes[path] != _SUBMODULE):
        raise InvalidInput(
            f"this change commits files that the base ignores, which Keryx would not judge: {some(ignored)}. "
            "Remove them, or first merge a .gitignore that lets them in"
        )


def run(report: Path) -> int:
    """Turn errors into statuses other than 1, which means `refuted`."""
    try:
        return main(report)
    except KeryxError as error:
        note(f"keryx: {error}")
        _append(
            "GITHUB_STEP_SUMMARY", f"### Keryx gave no verdict\n\n    {' '.join(ascii(str(error))[1:-1].split())}\n"
        )
        return EXIT_USAGE if isinstance(error, InvalidInput) else EXIT_FAILED
    except Exception:
        traceback.print_exc()
        return EXIT_FAILED


if __name__ == "__main__":
    # GitHub obeys lines such as `::error::` in a step's output, and that quotes the pull request's own text.
    token = secrets.token_hex(16) if os.environ.get("GITHUB_ACTIONS") else None
    if token:
        print(f"::stop-commands::{token}", flush=True)
        os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # or a late line could follow the token
    exit_status = run(Path(sys.argv[1]).absolute())
    if token:
        print(f"::{token}::")
    sys.exit(exit_status)
