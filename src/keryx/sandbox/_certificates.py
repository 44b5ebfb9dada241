"""Certificate authorities that the environment names, for a sandbox that could not otherwise read them."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from keryx.model.mount import Mount
from keryx.sandbox._toolchains import is_system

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


def certificate_mounts(env: Mapping[str, str], mounts: Sequence[Mount], scratch: Path) -> Iterator[Mount]:
    """Copies that hold the certificates and nothing else: a task can set these variables, and name a key in one."""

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
    """In the file, or in each file of the folder."""
    found, paths = {}, [target]
    with contextlib.suppress(OSError):
        paths = sorted(target.iterdir())[:_MAX_FILES]
    for path in paths:
        with contextlib.suppress(OSError):
            if path.is_file() and 0 < path.stat().st_size <= _MAX_FILE_BYTES:
                found[path] = b"".join(each[0] + b"\n" for each in _CERTIFICATE.finditer(path.read_bytes()))
    return {path: content for path, content in found.items() if content}
