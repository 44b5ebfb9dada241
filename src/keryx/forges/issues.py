"""Reading the issue that a goal names by its URL."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from keryx.core.display import inert, visible
from keryx.core.errors import Forbidden, InvalidInput, KeryxError
from keryx.core.records import Record, first_line
from keryx.forges.addresses import SEGMENT, Address, repository_address, web_address
from keryx.forges.forge import Forge
from keryx.forges.kinds import Comment, IssuePost
from keryx.forges.logins import Login
from keryx.forges.settings import HOST, ForgeSettings

MAX_TEXT_BYTES = 90_000
_MAX_TITLE_CHARACTERS = 255
_MAX_URL_CHARACTERS = 2_000
_CUT = f"\n\n[The rest is left out: an issue's text is limited to {MAX_TEXT_BYTES:,} bytes.]"
_ISSUE_URL = re.compile(
    rf"(?P<repository>(?i:https?)://{HOST}(?::[0-9]{{1,5}})?(?:/(?!-/){SEGMENT}){{2,24}})"
    r"/(?:issues|-/issues|-/work_items)/(?P<number>[1-9][0-9]{0,11})/?(?:[?#][!-~]*)?"
)


class Issue(Record):
    url: str
    """Built from the repository's address and the number, so it holds nothing that the forge said."""
    title: str
    text: str
    """Its body and comments, with their authors. Anyone may have written them."""


def is_issue_url(text: str) -> bool:
    return _parsed(text) is not None


def read_issue(
    url: str, remote_urls: Sequence[str], settings: ForgeSettings, env: Mapping[str, str], *, any_repository: bool
) -> Issue:
    """Read an issue of a repository among `remote_urls`, or with `any_repository`, of one on a forge that is known.

    The URL only chooses among these. The server that is called comes from the remote or the config.
    """
    if not (found := _parsed(url)) or not (wanted := web_address(found["repository"])):
        raise InvalidInput("not an issue's URL, which looks like https://HOST/OWNER/NAME/issues/NUMBER")
    forge = Forge(_allowed(wanted, remote_urls, settings, env, any_repository), env)
    try:
        return _read(forge, found["number"], forge.login)
    except Forbidden:
        if forge.login:  # a public issue needs none, so one that has expired is no reason to fail
            with contextlib.suppress(KeryxError):
                return _read(forge, found["number"], None)
        raise


def _parsed(text: str) -> re.Match[str] | None:
    return _ISSUE_URL.fullmatch(url) if len(url := text.strip()) <= _MAX_URL_CHARACTERS else None


def _allowed(
    wanted: Address, remote_urls: Sequence[str], settings: ForgeSettings, env: Mapping[str, str], any_repository: bool
) -> Address:
    remotes = []
    for remote_url in remote_urls:
        with contextlib.suppress(InvalidInput):  # such as a folder
            remotes.append(repository_address(remote_url, settings, env))
    for remote in remotes:
        if remote.host == wanted.host and "/".join(remote.path).lower() == "/".join(wanted.path).lower():
            return remote
    if not any_repository:
        raise Forbidden(
            f"the issue is in {wanted.url()}, which is not a git remote of the workspace; give its text as the goal"
        )
    named = (each.url or f"https://{host}" for host, each in settings.forges.items())
    sites = [*remotes, *filter(None, map(web_address, [*named, "https://github.com", "https://gitlab.com"]))]
    if not (site := next((each for each in sites if each.host == wanted.host), None)):
        raise Forbidden(
            f"the issue is on {wanted.host}, where the workspace has no git remote; "
            f'add `[forges."{wanted.host}"]` to config.toml, or give its text as the goal'
        )
    address = repository_address(replace(site, path=wanted.path).url(), settings, env)
    return replace(address, user=site.user, password=site.password) if address.host == site.host else address


def _read(forge: Forge, number: str, login: Login | None) -> Issue:
    url = f"{forge.url}/{forge.kind.issue_page}/{number}"
    post = forge.read(IssuePost, f"issues/{number}", login)
    if post.pull_request:
        raise InvalidInput(f"{url} is a pull request, not an issue; say in the goal what is to be done with it")
    title = first_line(visible(" ".join(post.title[:2_000].split())), _MAX_TITLE_CHARACTERS)
    text = _within_the_limit(f"Opened by {post.author}:\n{post.body or ''}", _comments(forge, number, login))
    return Issue(url=url, title=title or f"Issue {number}", text=text)


def _comments(forge: Forge, number: str, login: Login | None) -> Iterator[str]:
    read = forge.read_pages if forge.kind.pages_comments else forge.read_list
    try:
        for comment in read(Comment, f"issues/{number}/{forge.kind.comments}", login):
            if not (comment.system or comment.internal):
                yield f"Comment by {comment.author}:\n{comment.body or ''}"
    except Forbidden:  # GitLab shows a public issue to anyone, but not its comments
        if login:
            raise
        yield "[Any comments are left out: the forge shows them only with a login.]"


def _within_the_limit(first: str, comments: Iterable[str]) -> str:
    """Join the posts, and fetch no more of them once the limit is reached."""
    text, rest = inert(first).strip().encode(), iter(comments)
    while len(text) <= MAX_TEXT_BYTES:
        if (comment := next(rest, None)) is None:
            return text.decode()
        text += b"\n\n" + inert(comment).strip().encode()
    return text[: MAX_TEXT_BYTES - len(_CUT)].decode(errors="ignore") + _CUT
