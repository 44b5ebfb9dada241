"""A small repository whose check is a shell script, so that judging a tree costs almost nothing."""

from tests.support.machine import git, repository, write_files

LINES = "".join(f"{number}\n" for number in range(1, 21))
# Each name under uses/ must be defined in names.
CHECK = 'for name in $(ls uses); do grep -qx "$name" names || { echo "$name is not defined"; exit 1; }; done\n'
FILES = {"check.sh": CHECK, "names": "old\nkept\n", "uses/kept": "", "lines": LINES}


def project_in(folder, files=()):
    repository(folder, FILES | dict(files))
    git(folder, "branch", "-M", "main")
    git(folder, "config", "user.name", "Ada Owner")
    git(folder, "config", "user.email", "ada@example.org")
    return folder


def commit(folder, files, message="the user's commit"):
    write_files(folder, files)
    git(folder, "add", "--", *files)
    git(folder, "commit", "-qm", message, "--", *files)


def work(hub, project, *turns, **fields):
    """Run a task whose agent runs one script in each attempt."""
    cases = " ".join(f"{number}) {turn};;" for number, turn in enumerate(turns, 1))
    fields = {"checks": ["sh check.sh"], "require": "no-regression", **fields}
    return hub.run(f"case $KERYX_ATTEMPT in {cases} esac", project, **fields)


def land(hub, *tasks, token="local", **fields):
    status, answer = hub.request("POST", "/v1/landings", {"task_ids": [each["id"] for each in tasks], **fields}, token)
    assert status == 200, answer
    landed = [hub.settled(each) for each in tasks]
    return landed[0] if len(tasks) == 1 else landed


def tip(folder, branch="main"):
    return git(folder, "rev-parse", branch).strip()


def commits(folder, branch="main"):
    return int(git(folder, "rev-list", "--count", branch))


def shown(folder, path, revision="main"):
    return git(folder, "show", f"{revision}:{path}")


def status(folder):
    return git(folder, "status", "--porcelain")
