"""Globs as tasks write them."""

from collections.abc import Callable, Iterable

from pathspec import GitIgnoreSpec

from keryx.model.errors import InvalidInput


def matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """Match as .gitignore does: `tests/` takes all below it, and `*.snap` matches at any depth."""
    try:
        spec = GitIgnoreSpec.from_lines(glob.removeprefix(".") if glob.startswith("./") else glob for glob in globs)
    except ValueError as error:
        raise InvalidInput(f"not a usable glob: {error}") from None
    return spec.match_file
