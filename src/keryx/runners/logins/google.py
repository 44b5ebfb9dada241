"""Access tokens for Vertex AI, from Google's application default credentials. The key or refresh token is not lent."""

import base64
import configparser
import contextlib
import json
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keryx.core.errors import InvalidInput
from keryx.runners.logins.loan import Loan, variables_named
from keryx.runners.logins.source import Credential, CredentialSource, Helper

GOOGLE_FILE = "application_default_credentials.json"
_SETTINGS = r"GOOGLE_CLOUD_(PROJECT|QUOTA_PROJECT|LOCATION)|GCLOUD_PROJECT|GCP_PROJECT"
_NO_METADATA = {"METADATA_SERVER_DETECTION": "none", "NO_GCE_CHECK": "true"}
"""For Google's libraries for Node and for Python."""
_TOKEN_URL = "https://oauth2.googleapis.com/token"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_CURE = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to a service account's key"
_RENEW_SECONDS = 1_200
_GCLOUD_TOKEN_SECONDS = 1_800
"""gcloud prints a new token, good for an hour, but not its expiry."""


def google_loan(variables: Mapping[str, str], file: str | None, *, isolated: bool) -> Loan:
    """Lend a login for Vertex AI. `file` is a key that the agent's own settings name."""
    settings = variables_named(_SETTINGS, variables)
    if not isolated:  # on the host, its library finds the login as it always does
        return Loan(variables=settings | variables_named("GOOGLE_APPLICATION_CREDENTIALS|CLOUDSDK_CONFIG", variables))
    folder = Path(variables.get("CLOUDSDK_CONFIG") or "~/.config/gcloud").expanduser()
    path = Path(file or variables.get("GOOGLE_APPLICATION_CREDENTIALS") or folder / GOOGLE_FILE).expanduser()
    try:
        content = path.read_bytes()
        login = dict(json.loads(content))
    except OSError as error:
        return Loan(
            refusal=f"the model is on Vertex AI, but there is no Google login ({path}: {error.strerror}), and the "
            f"sandbox cannot reach an instance's metadata service: {_CURE}"
        )
    except (ValueError, TypeError):
        raise InvalidInput(f"{path} is not a Google login in JSON: {_CURE}") from None
    called, proxies = f"the Google login in {path}", variables_named(r"(?i:\w+_proxy)", variables)
    source: CredentialSource
    if login.get("type") in ("authorized_user", "service_account"):
        proxy = proxies.get("https_proxy") or proxies.get("HTTPS_PROXY")
        source = _Granted(name=called, cure=_CURE, renew_seconds=_RENEW_SECONDS, login=content, proxy=proxy)
    elif program := shutil.which("gcloud"):
        argv = (program, "auth", "application-default", "print-access-token")
        env = (*proxies.items(), ("GOOGLE_APPLICATION_CREDENTIALS", str(path)))
        source = _Printed(name=called, cure=_CURE, renew_seconds=_RENEW_SECONDS, argv=argv, env=env)
    else:
        return Loan(refusal=f"{called} needs `gcloud` to resolve it: install it on the hub's PATH")
    found = {
        "GOOGLE_CLOUD_QUOTA_PROJECT": login.get("quota_project_id"),
        "GOOGLE_CLOUD_PROJECT": None if _names_a_project(variables) else login.get("project_id") or _project(folder),
    }
    return Loan(
        variables={name: str(value) for name, value in found.items() if value} | settings | _NO_METADATA,
        path_variables={"GOOGLE_APPLICATION_CREDENTIALS": GOOGLE_FILE},
        google=source,
    )


def _names_a_project(variables: Mapping[str, str]) -> bool:
    return bool(variables_named(r"GCLOUD_PROJECT|GCP_PROJECT|\w*VERTEX_PROJECT(_ID)?", variables))


def _project(folder: Path) -> str | None:
    """Return the project of gcloud's active configuration."""
    parser = configparser.RawConfigParser(strict=False)
    with contextlib.suppress(OSError, ValueError, configparser.Error):
        active = (folder / "active_config").read_text().strip()
        parser.read(folder / f"configurations/config_{active}", encoding="utf-8")
    return parser.get("core", "project", fallback=None)


@dataclass(frozen=True, kw_only=True)
class _Printed(Helper):
    def fetch(self) -> Credential:
        token = self.output()
        return Credential(token, (token,), time.time() + _GCLOUD_TOKEN_SECONDS)


@dataclass(frozen=True, kw_only=True)
class _Granted(CredentialSource):
    """Gets a token by OAuth's grant for a refresh token, or for a signed assertion (RFC 7523)."""

    login: bytes = field(repr=False)
    proxy: str | None = field(repr=False)

    def fetch(self) -> Credential:
        import urllib.error  # slow to load
        import urllib.parse
        import urllib.request

        login = json.loads(self.login)
        url = str(login.get("token_uri") or _TOKEN_URL)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({"https": self.proxy} if self.proxy else None))
        try:
            with opener.open(url, urllib.parse.urlencode(_grant(login, url)).encode(), timeout=30) as response:
                answer = json.load(response)
            token = str(answer["access_token"])
            return Credential(token, (token,), time.time() + float(answer["expires_in"]))
        except urllib.error.HTTPError as error:
            raise ValueError(
                f"HTTP {error.code}: {' '.join(error.read(300).decode(errors='replace').split())}"
            ) from None
        except KeyError as error:
            raise ValueError(f"{error} is missing") from None


def _grant(login: dict[str, Any], url: str) -> dict[str, str]:
    if login["type"] == "authorized_user":
        fields = {name: login[name] for name in ("client_id", "client_secret", "refresh_token")}
        return {"grant_type": "refresh_token", **fields}
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import padding, rsa

    key = serialization.load_pem_private_key(str(login["private_key"]).encode(), None)
    if not isinstance(key, rsa.RSAPrivateKey):
        raise ValueError("its private key is not an RSA key")
    now = int(time.time())
    claims = {"iss": login["client_email"], "scope": _SCOPE, "aud": url, "iat": now, "exp": now + 3_600}
    signed = b".".join(_base64(json.dumps(part).encode()) for part in ({"alg": "RS256", "typ": "JWT"}, claims))
    assertion = signed + b"." + _base64(key.sign(signed, padding.PKCS1v15(), hashes.SHA256()))
    return {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": assertion.decode()}


def _base64(content: bytes) -> bytes:
    return base64.urlsafe_b64encode(content).rstrip(b"=")
