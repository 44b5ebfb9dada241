"""The bubblewrap command line: an allow list of mounts."""

import contextlib
import itertools
import os
import re
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from keryx.core.errors import Conflict
from keryx.core.files import has_plain_parents
from keryx.sandbox.launch import Launch, Mount
from keryx.sandbox.toolchains import SYSTEM, is_system, outermost, toolchain_mounts

# Without --cap-drop, root keeps its capabilities. The child needs no --new-session: it has no terminal.
_NAMESPACES = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev")
_NOT_AS_ROOT = ("--unshare-user", "--uid", "65534", "--gid", "65534")  # PostgreSQL and others refuse to run as root
_REFUSED = re.compile("Permission denied|Operation not permitted|No permissions")
_APPARMOR_RULE = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_CURE = (
    "Ubuntu's AppArmor rule `kernel.apparmor_restrict_unprivileged_userns` blocks it. Load the profile that exempts "
    "/usr/bin/bwrap: `sudo apt install apparmor-profiles && sudo cp "
    "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`"
)
VARIABLES = (
    "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT",
    "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "CARGO_HTTP_CAINFO", "NPM_CONFIG_CAFILE", "npm_config_cafile",
    "YARN_HTTPS_CA_FILE_PATH", "DENO_CERT", "AWS_CA_BUNDLE", "NIX_SSL_CERT_FILE", "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", "CONDA_SSL_VERIFY", "HERMES_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
)  # fmt: skip
_CERTIFICATE = re.compile(rb"-----BEGIN ((?:TRUSTED |X509 )?CERTIFICATE)-----[\sA-Za-z0-9+/=]+-----END \1-----")
_MAX_FILE_BYTES = 4 << 20
_MAX_FILES = 2_000


def arguments(launch: Launch, env: Mapping[str, str], shared: Sequence[Path], hub_home: Path) -> list[str]:
    copy = [mount.target for mount in launch.mounts[:1] if launch.cwd.is_relative_to(mount.target)]
    copy += (mount.target for mount in launch.mounts if mount.mode == "link")

    def in_copy(path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in copy)

    links = [mount.target for mount in launch.mounts if mount.mode == "link"]
    wanted = [each for each in launch.mounts if each.mode == "link" or not any(map(each.target.is_relative_to, links))]
    given = [mount for mount in wanted if mount != Mount.read(mount.source) or in_copy(mount.target)]
    readable = {
        *toolchain_mounts(launch.path),
        *shared,
        *(mount.source for mount in wanted if mount not in given),
    }
    # A toolchain inside the workspace comes with the copy; the original must not show through.
    toolchains = [Mount.read(path) for path in outermost(readable) if not in_copy(path)]
    mounts = _empty_folders(launch.scratch)
    # A link cannot be made inside a read-only mount, which shows the original there anyway.
    fixed = [mount.target for mount in toolchains]
    given = [each for each in given if each.mode != "link" or not any(map(each.target.is_relative_to, fixed))]
    mounts += [*toolchains, *given]
    if launch.network:
        mounts += certificate_mounts(env, [*toolchains, *given], launch.scratch)
    _refuse_planted_links(mounts)
    steps = [(mount.target, _mount(mount)) for mount in mounts]
    exposing = [mount.source for mount in mounts if mount.source == mount.target]
    if is_system(hub_home) or any(hub_home.is_relative_to(source) for source in exposing):
        steps.insert(0, (hub_home, ["--tmpfs", str(hub_home)]))
    steps.sort(key=lambda step: len(step[0].parts))  # a folder before what is mounted inside it
    return [
        *_NAMESPACES,
        *(_NOT_AS_ROOT if launch.services and os.geteuid() == 0 else ()),
        *(["--share-net"] if launch.network is True else []),
        *_system(),
        *(word for _, words in steps for word in words),
        *("--chdir", str(launch.cwd), "--", *launch.argv),
    ]


def _empty_folders(scratch: Path) -> list[Mount]:
    empty = {"tmp": Path("/tmp"), "home": Path.home()}
    return [Mount(scratch / name, target, "write") for name, target in empty.items() if target != Path("/")]


def remove_mount_point(scratch: Path, target: Path) -> None:
    """Remove the empty file or folder that a mount left in a sandbox's home or /tmp, where the next would find it."""
    for each in (each for each in _empty_folders(scratch) if target.is_relative_to(each.target)):
        if has_plain_parents(each.source, str(inside := target.relative_to(each.target))):
            with contextlib.suppress(OSError):
                (each.source / inside).rmdir() if (each.source / inside).is_dir() else (each.source / inside).unlink()


def explain_failure(output: str) -> str:
    """Say why bubblewrap does not start, given what it printed."""
    problem = f"bubblewrap does not start: {output}"
    with contextlib.suppress(OSError):
        if _REFUSED.search(output) and _APPARMOR_RULE.read_text().strip() == "1":
            return f"{problem}. {_APPARMOR_CURE}"
    return problem


def _refuse_planted_links(mounts: Sequence[Mount]) -> None:
    """Raise if an earlier child left a link where bubblewrap is about to make a mount point."""
    for outer, inner in itertools.permutations(mounts, 2):
        if outer.mode == "write" and outer.target in inner.target.parents:
            point = inner.target.relative_to(outer.target)
            is_ours = inner.mode == "link"  # from an earlier start, and bubblewrap compares it with the one it wants
            if not has_plain_parents(outer.source, str(point)) or ((outer.source / point).is_symlink() and not is_ours):
                raise Conflict(f"a link is in the way of {inner.target} in the sandbox")


def _mount(mount: Mount) -> list[str]:
    source, target = str(mount.source), str(mount.target)
    if mount.mode == "overlay":
        assert mount.layer is not None
        upper, work = mount.layer / "upper", mount.layer / "work"
        upper.mkdir(parents=True, exist_ok=True)
        work.mkdir(exist_ok=True)
        beneath = ["--overlay-src", str(mount.beneath)] if mount.beneath else []
        return [*beneath, "--overlay-src", source, "--overlay", str(upper), str(work), target]
    if mount.mode == "link":
        return ["--symlink", source, target]
    return ["--bind" if mount.mode == "write" else "--ro-bind", source, target]


def _system() -> Iterator[str]:
    for root in SYSTEM:
        if root.is_symlink():
            yield from ("--symlink", str(root.readlink()), str(root))
        elif root.exists():
            yield from ("--ro-bind", str(root), str(root))
    yield from ("--dir", "/run", "--dir", "/var/tmp")
    resolver = Path("/etc/resolv.conf").resolve()
    if resolver.exists() and not is_system(resolver):  # systemd keeps it under /run
        yield from ("--ro-bind", str(resolver), str(resolver))
    for path in _private_in_etc(Path("/etc").stat().st_mtime_ns):
        if path.exists():
            yield from ("--tmpfs", str(path)) if path.is_dir() else ("--ro-bind", "/dev/null", str(path))


@cache
def _private_in_etc(_stamp: int) -> tuple[Path, ...]:
    """List what the hub's user can read in /etc and others cannot, such as root's shadow file and host keys."""
    private, folders = [], ["/etc"]
    for folder in folders:  # grows
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in (entry for entry in entries if not entry.is_symlink()):
                if not entry.stat().st_mode & stat.S_IROTH:
                    private += [Path(entry.path)] if os.access(entry.path, os.R_OK) else []
                elif entry.is_dir():
                    folders.append(entry.path)
    return tuple(private)


def certificate_mounts(env: Mapping[str, str], mounts: Sequence[Mount], scratch: Path) -> Iterator[Mount]:
    """Mount copies of the named CA files that hold only certificates, since a task could name a key file."""

    def is_visible(path: Path) -> bool:
        return is_system(path) or any(path.is_relative_to(mount.target) for mount in mounts)

    named = {each for name in VARIABLES for each in env.get(name, "").split(os.pathsep) if each.startswith("/")}
    paths = {Path(os.path.normpath(each)) for each in named}
    targets = {Path(os.path.realpath(path)) if is_visible(path) else path for path in paths}
    for target in sorted(target for target in targets if not is_visible(target)):
        files = _certificates_at(target)
        if files:
            folder = Path(tempfile.mkdtemp(prefix="certificates-", dir=scratch))
            for path, content in files.items():
                (folder / path.name).write_bytes(content)
            # A folder with other mounts in it, such as $HOME, must not be covered.
            if target in files or any(mount.target.is_relative_to(target) for mount in mounts):
                yield from (Mount(folder / path.name, path) for path in files)
            else:
                yield Mount(folder, target)


def _certificates_at(target: Path) -> dict[Path, bytes]:
    """Extract the certificates from a file, or from each file of a folder."""
    found, paths = {}, [target]
    with contextlib.suppress(OSError):
        paths = sorted(target.iterdir())[:_MAX_FILES]
    for path in paths:
        with contextlib.suppress(OSError):
            if path.is_file() and 0 < path.stat().st_size <= _MAX_FILE_BYTES:
                found[path] = b"".join(each[0] + b"\n" for each in _CERTIFICATE.finditer(path.read_bytes()))
    return {path: content for path, content in found.items() if content}
