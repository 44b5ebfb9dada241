"""Globs as tasks write them."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from keryx.model.errors import InvalidInput


def matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """Match as .gitignore does: `tests/` takes all below it, and `*.snap` matches at any depth.

    The globs are compiled at the first match, so a bad one is refused only then.
    """
    lines = tuple(glob.removeprefix(".") if glob.startswith("./") else glob for glob in globs)
    return lambda path: bool(lines) and _compiled(lines)(path)


@lru_cache(maxsize=64)
def _compiled(lines: tuple[str, ...]) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(lines).match_file
    except ValueError as error:
        raise InvalidInput(f"not a usable glob: {error}") from None
