"""What to suggest when a task has no check."""

from collections.abc import Collection

from keryx.model.verdict import Finding

_USUAL_COMMANDS = {"Cargo.toml": "cargo test", "go.mod": "go test ./...", "package.json": "npm test"}


def no_check(files: Collection[str]) -> Finding:
    has_python = any(path.endswith(".py") for path in files)
    fallback = "pytest -q" if has_python else "make test" if "Makefile" in files else "test -s result.txt"
    command = next((command for file, command in _USUAL_COMMANDS.items() if file in files), fallback)
    message = (
        f'No check can show that the goal was met. Add one, such as --check "{command}", a `checks` list in '
        f"keryx.toml, or a bullet `- check: {command}` under `## Acceptance` in the goal."
    )
    return Finding(kind="no_check", message=message, effect="doubts")
