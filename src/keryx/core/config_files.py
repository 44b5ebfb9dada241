"""Changing another program's config file without losing any of it."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keryx.core.config_formats import Document, Format
from keryx.core.errors import InvalidInput
from keryx.core.files import write_atomically

_BOM = "\ufeff"
_MAX_VALUES = 5_000_000


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    format: Format

    @property
    def target(self) -> Path:
        """The file to write, after any links. Dotfiles are often links, and must stay so."""
        return Path(os.path.realpath(self.path))

    def read(self) -> Document:
        with self._explained():
            return self._load(self._text().removeprefix(_BOM))

    def changed(self, change: Callable[[Document], None]) -> bytes:
        """Return its content after `change`, having checked that the client will read that change and no other."""
        with self._explained():
            saved = self._text()
            is_crlf = 0 < saved.count("\n") == saved.count("\r\n")
            text = saved.removeprefix(_BOM).replace("\r\n" if is_crlf else "\n", "\n")
            old = self._load(text)
            new = _unshared(old, iter(range(_MAX_VALUES)))
            change(new)
            if new == old:
                return saved.encode()
            for rewritten in self.format.rewrites(text, old, new):
                with contextlib.suppress(ValueError):
                    if self._load(rewritten) == new:
                        return (
                            _BOM * saved.startswith(_BOM) + rewritten.replace("\n", "\r\n" if is_crlf else "\n")
                        ).encode()
            raise ValueError(
                "this cannot be set without changing other settings, as when a section is shared through an "
                "anchor; write that section out, or edit the file by hand"
            )

    def check_writable(self) -> None:
        folder = next(each for each in self.target.parents if each.exists())
        if not os.access(folder, os.W_OK) or (self.target.exists() and not os.access(self.target, os.W_OK)):
            raise InvalidInput(f"{self.target} cannot be written; `--print` shows what to add by other means")

    def save(self, content: bytes) -> None:
        """Write the file so that only its owner can read it, since it now holds a token."""
        target = self.target
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(target, content, target.stat().st_mode & 0o700 if target.exists() else 0o600)

    def parsed(self, text: str) -> Document:
        """Parse `text` in this file's format. Aliases cannot make it larger than it could be without them."""
        with self._explained():
            document: Document = _unshared(self._load(text.removeprefix(_BOM)), iter(range(len(text) + 1)))
            return document

    def _text(self) -> str:
        try:
            with self.path.open("rb") as file:
                content = file.read(self.format.max_bytes + 1)
        except FileNotFoundError:
            return ""
        if len(content) > self.format.max_bytes:
            raise ValueError(f"larger than the limit of {self.format.max_bytes >> 20} MiB")
        return content.decode()

    def _load(self, text: str) -> Document:
        if not isinstance(document := self.format.load(text), dict | None):
            raise ValueError("expected keys and values at the top level")
        return document or {}

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError as error:
            raise InvalidInput(f"{self.path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None
        except RecursionError:
            raise InvalidInput(f"{self.path}: nested too deeply") from None
        except OSError as error:
            raise InvalidInput(f"{error.filename or self.path}: {error.strerror}") from None
        except (ValueError, InvalidInput) as error:
            raise InvalidInput(f"{self.path}: {error}") from None


def _unshared(value: Any, allowance: Iterator[int]) -> Any:
    """Copy a value so that no two places in it are the same object, as they are through a YAML alias."""
    if next(allowance, None) is None:
        raise ValueError("holds too many values, once its aliases are written out")
    if isinstance(value, dict):
        return {key: _unshared(each, allowance) for key, each in value.items()}
    return [_unshared(each, allowance) for each in value] if isinstance(value, list) else value
