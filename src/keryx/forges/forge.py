"""A repository on a forge, and opening a pull request in it."""

import re
import time
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import ValidationError

from keryx.core.display import inert
from keryx.core.errors import Forbidden, InvalidInput, NotFound, TooLarge, Unavailable
from keryx.core.records import Record, first_line, shorten
from keryx.forges.addresses import Address, password_in, repository_address
from keryx.forges.client import Rejected, error_of, send
from keryx.forges.kinds import PullRequest, identify
from keryx.forges.logins import Login, find_login, how_to_log_in
from keryx.forges.settings import ForgeSettings

R = TypeVar("R", bound=Record)
MAX_TITLE_CHARACTERS = 240  # the forges take 255, which leaves room for quotes and a draft's mark
MAX_BODY_CHARACTERS = 65_000  # GitHub takes 65,536, and the others more
_OWN_PART = "<!-- Keryx rewrites what follows. -->"
_MAX_PAGES = 100
_PAUSES = (0.25, 0.5, 1, 2, 4)
_PATIENCE_SECONDS = 60
_DRAFT = re.compile(r"\[(draft|wip)\]|\((draft|wip)\)|(draft|wip)(:| - |$)", re.IGNORECASE)
_QUICK_ACTION = re.compile(r"^( *)(?=/[\w-]+(?!\S))", re.MULTILINE)


def forge_of(remote_url: str, settings: ForgeSettings, env: Mapping[str, str]) -> "Forge":
    """Find the forge of a git remote. `env` is the user's environment, in which their login is looked for."""
    return Forge(repository_address(remote_url, settings, env), env)


class Forge:
    def __init__(self, address: Address, env: Mapping[str, str]) -> None:
        self._address, self._env = address, env
        try:
            self.kind, root_depth = identify(address)
        except Unavailable as error:
            cure = f'set `url` under `[forges."{address.host}"]` in config.toml'
            raise Unavailable(f"{error}; if the forge is not at {address.url(0)}, {cure}") from None
        self.url = address.url()
        self._api = self.kind.repository_api(address, root_depth)

    @cached_property
    def login(self) -> Login | None:
        return find_login(self._address, self.kind.name, self._env)

    @property
    def secrets(self) -> list[str]:
        found = [self.login.secret, self.login.encoded] if self.login else []
        found.append(password_in(self._address.user, self._address.password))
        return list(dict.fromkeys(filter(None, found)))

    def require_login(self) -> None:
        if not self.login:
            cure = how_to_log_in(self._address, self.kind.name)
            raise Forbidden(f"no login for {self._address.host} was found; {cure}")

    def open_pull_request(self, head: str, base: str, title: str, body: str, *, is_anothers: bool = False) -> str:
        """Open a pull request, or update the open one from the branch `head`, and return its page.

        A forge notices a push only after a moment, and an answer can be lost, so this tries several times. Each try
        looks for an open one first. If the branch `is_anothers`, their title, text and target stay.
        """
        self.require_login()
        title, body = self._plain_title(title.strip() or head), self._plain_body(body)
        body = f"{_OWN_PART}\n{body}" if is_anothers else body
        attempt = partial(self._open_or_update, head, base, title, body, is_anothers)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for pause in _PAUSES:
            try:
                return attempt()
            except (NotFound, Rejected, Unavailable):
                if time.monotonic() > deadline:
                    raise
            time.sleep(pause)
        return attempt()

    def read(self, shape: type[R], path: str, login: Login | None) -> R:
        """Get one record from a path below the repository's API."""
        return self._parsed(shape, self._call("GET", path, login))

    def read_list(self, shape: type[R], path: str, login: Login | None) -> list[R]:
        data = self._call("GET", path, login)
        if not isinstance(data, list):
            raise self._not_understood()
        return [self._parsed(shape, each) for each in data]

    def read_pages(self, shape: type[R], path: str, login: Login | None) -> Iterator[R]:
        """Read until a page is empty, since a server may have a smaller page than was asked for."""
        for page in range(1, _MAX_PAGES + 1):
            if not (items := self.read_list(shape, f"{path}&page={page}", login)):
                return
            yield from items
        raise TooLarge(f"a list of {self.url} is longer than the limit of {_MAX_PAGES} pages")

    def _open_or_update(self, head: str, base: str, title: str, body: str, is_anothers: bool) -> str:
        kind = self.kind
        fields = {"title": title, kind.body_field: body}
        if pull := self._open_one(head, base):
            if kind.has_draft_titles and (mark := _DRAFT.match(pull.title)):  # a person made it a draft
                fields["title"] = f"{mark[0].strip()} {title}"
            if pull.base != base:  # the new text is about a merge into `base`
                fields[kind.base_field] = base
            if is_anothers:
                theirs = (pull.body or "").partition(_OWN_PART)[0].rstrip()
                fields = {kind.body_field: f"{theirs}\n\n{body}".lstrip()}
            self._call(kind.update_method, f"{kind.pulls}/{pull.number}", self.login, fields)
        else:
            fields |= {kind.head_field: head, kind.base_field: base}
            try:
                pull = self._parsed(PullRequest, self._call("POST", kind.pulls, self.login, fields))
            except NotFound as error:
                raise NotFound(f"{error}, or the branch `{head}` or `{base}` is not there") from None
        return f"{self.url}/{kind.pull_page}/{pull.number}"

    def _open_one(self, head: str, base: str) -> PullRequest | None:
        path = self.kind.open_pulls.format(owner=self._address.path[-2], head=quote(head, safe=""))
        into_another = None
        for pull in self.read_pages(PullRequest, path, self.login):
            if pull.head == head and pull.head_repository == pull.base_repository:
                if pull.base == base:
                    return pull
                into_another = into_another or pull
        return into_another

    def _plain_title(self, title: str) -> str:
        line = first_line(" ".join(inert(title).split()), MAX_TITLE_CHARACTERS)
        return f'"{line}"' if self.kind.has_draft_titles and _DRAFT.match(line) else line

    def _plain_body(self, body: str) -> str:
        text = shorten(inert(body), MAX_BODY_CHARACTERS)
        return _QUICK_ACTION.sub(r"\1\\", text) if self.kind.has_quick_actions else text

    def _call(self, method: str, path: str, login: Login | None, body: Mapping[str, str] | None = None) -> Any:
        answer = send(method, f"{self._api}/{path}", login, body)
        if answer.status >= 300:
            raise error_of(answer, self.url, login, how_to_log_in(self._address, self.kind.name))
        return answer.data

    def _parsed(self, shape: type[R], data: Any) -> R:
        try:
            return shape.model_validate(data)
        except ValidationError:
            raise self._not_understood() from None

    def _not_understood(self) -> InvalidInput:
        return InvalidInput(
            f"{self.url} did not answer as {self.kind.name} does; "
            f'check `kind` and `url` under `[forges."{self._address.host}"]` in config.toml'
        )
