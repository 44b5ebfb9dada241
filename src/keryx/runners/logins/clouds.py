"""Lending a cloud's login: the one AWS credential that Bedrock is called with, or access tokens for Vertex AI.

Those tokens come from Google's application default credentials, whose key or refresh token is not lent.
"""

import base64
import configparser
import contextlib
import json
import shlex
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from keryx.core.errors import InvalidInput
from keryx.runners.logins.loan import Loan, print_command, variables_named
from keryx.runners.logins.source import Credential, CredentialSource, Helper

_AWS_SETTINGS = r"AWS_(DEFAULT_)?REGION|AWS_ENDPOINT_URL(_BEDROCK\w*)?|AWS_USE_\w+_ENDPOINT|AWS_CA_BUNDLE"
_KEYS = r"AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)"
_CHAIN_VARIABLES = r"AWS_WEB_IDENTITY_TOKEN_FILE|AWS_CONTAINER_CREDENTIALS_\w+_URI"
_CHAIN_SETTINGS = {"role_arn", "sso_session", "sso_start_url", "login_session"}
_FIELDS = {
    "AccessKeyId": "aws_access_key_id",
    "SecretAccessKey": "aws_secret_access_key",
    "SessionToken": "aws_session_token",
}
_AWS_FILE = "aws.json"
_REREAD_SECONDS = 1_200
"""The expiry that is given to keys without one. An SDK reads them again only as it nears."""
GOOGLE_FILE = "application_default_credentials.json"
_GOOGLE_SETTINGS = r"GOOGLE_CLOUD_(PROJECT|QUOTA_PROJECT|LOCATION)|GCLOUD_PROJECT|GCP_PROJECT"
_NO_METADATA = {"METADATA_SERVER_DETECTION": "none", "NO_GCE_CHECK": "true"}
"""For Google's libraries for Node and for Python."""
_TOKEN_URL = "https://oauth2.googleapis.com/token"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_GOOGLE_CURE = (
    "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to a service account's key"
)
_RENEW_SECONDS = 1_200
_GCLOUD_TOKEN_SECONDS = 1_800
"""gcloud prints a new token, good for an hour, but not its expiry."""


def aws_loan(
    variables: Mapping[str, str], profile: str | None, *, isolated: bool, exporter: Helper | None = None
) -> Loan:
    """Lend a login for Bedrock. `profile` wins over keys in `variables`; `exporter` is the agent's own command."""
    loan = Loan(variables=variables_named(_AWS_SETTINGS, variables))
    if bearer := variables_named("AWS_BEARER_TOKEN_BEDROCK", variables):
        return loan | Loan(variables=bearer)
    if not isolated and not exporter:  # on the host, its SDK finds the login as it always does
        return loan | Loan(variables=variables_named(r"AWS_\w+", variables))
    name = profile or variables.get("AWS_PROFILE") or "default"
    files = (
        Path(variables.get("AWS_CONFIG_FILE") or "~/.aws/config").expanduser(),
        Path(variables.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials").expanduser(),
    )
    entries, keys = _aws_profile(name, files), variables_named(_KEYS, variables)
    if entries.get("region") and not variables_named(r"AWS_(DEFAULT_)?REGION", variables):
        loan |= Loan(variables=dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), entries["region"]))
    if "AWS_ACCESS_KEY_ID" in keys and not exporter and not (profile and _has_login(entries)):
        return loan | Loan(variables=keys)
    source = _Exported(**vars(exporter)) if exporter else _aws_source(name, files, entries, variables)
    if isinstance(source, str):
        return loan | Loan(refusal=source)
    header = "default" if name == "default" else f"profile {name}"
    config = f"[{header}]\ncredential_process = {shlex.join(['/bin/sh', '-c', print_command(_AWS_FILE)])}\n"
    return loan | Loan(
        variables={"AWS_PROFILE": name, "AWS_EC2_METADATA_DISABLED": "true"},
        files={"aws-config": config, "aws-credentials": ""},
        path_variables={"AWS_CONFIG_FILE": "aws-config", "AWS_SHARED_CREDENTIALS_FILE": "aws-credentials"},
        renewed_files={_AWS_FILE: source},
    )


def _has_login(entries: Mapping[str, str]) -> bool:
    return bool(entries.keys() & {*_CHAIN_SETTINGS, "aws_access_key_id", "credential_process"})


def _aws_source(
    name: str, files: tuple[Path, Path], entries: dict[str, str], variables: Mapping[str, str]
) -> CredentialSource | str:
    """Return the source of a profile's credential, or a message that says why there is none."""
    called, env = f"the AWS profile `{name}`", variables_named(r"AWS_\w+|(?i:\w+_proxy)", variables)
    if entries.keys() & _CHAIN_SETTINGS or (not _has_login(entries) and variables_named(_CHAIN_VARIABLES, variables)):
        if (program := shutil.which("aws")) is None:
            return f"{called} needs the AWS CLI to resolve it: install version 2.9 or later on the hub's PATH"
        if "credential_source" not in entries and "source_profile" not in entries:
            env["AWS_EC2_METADATA_DISABLED"] = "true"
        argv = (program, "configure", "export-credentials", *(("--profile", name) if _has_login(entries) else ()))
        cure = (
            f"see that `aws {shlex.join(argv[1:])}` works, which needs version 2.9 or later of the AWS CLI; "
            f"for single sign-on, run `aws sso login --profile {shlex.quote(name)}`"
        )
        return _Exported(name=called, cure=cure, argv=argv, env=tuple(env.items()))
    if "aws_access_key_id" in entries:
        cure = f"run `aws configure --profile {shlex.quote(name)}`"
        return _Stored(name=called, cure=cure, profile=name, files=files)
    if command := entries.get("credential_process"):
        cure = "see that its `credential_process` works by itself"
        return _Exported(name=called, cure=cure, argv=("/bin/sh", "-c", command), env=tuple(env.items()))
    return (
        f"the model is on Bedrock, but {called} has no login, and the sandbox cannot reach an instance's metadata "
        "service: run `aws configure` or `aws configure sso`, or set AWS_PROFILE or AWS_BEARER_TOKEN_BEDROCK; on EC2, "
        "give the profile a `role_arn` and `credential_source = Ec2InstanceMetadata`"
    )


def _aws_profile(name: str, files: tuple[Path, Path]) -> dict[str, str]:
    entries: dict[str, str] = {}
    in_config = ("default", "profile default") if name == "default" else (f"profile {name}",)
    for file, headers in zip(files, (in_config, (name,)), strict=True):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):  # its own text quotes the line, which may hold a key
            raise InvalidInput(f"{file} is not an INI file in UTF-8; `aws configure list` shows the fault") from None
        for header in parser.sections():
            if " ".join(header.replace('"', "").split()) in headers:
                entries |= parser[header]
    return entries


@dataclass(frozen=True, kw_only=True)
class _Stored(CredentialSource):
    """Keys in a profile, which a sign-on tool may replace during a task."""

    profile: str
    files: tuple[Path, Path] = field(repr=False)

    def fetch(self) -> Credential:
        entries = _aws_profile(self.profile, self.files)
        return _aws_credential({name: entries.get(setting) for name, setting in _FIELDS.items()})


@dataclass(frozen=True, kw_only=True)
class _Exported(Helper):
    """A command that prints what `credential_process` or `aws sts` would."""

    def fetch(self) -> Credential:
        document = json.loads(self.output())
        return _aws_credential(document.get("Credentials", document) if isinstance(document, dict) else None)


def _aws_credential(given: object) -> Credential:
    if not isinstance(given, dict) or not (given.get("AccessKeyId") and given.get("SecretAccessKey")):
        raise ValueError("it lacks an access key or its secret")
    keys = {name: str(given[name]) for name in _FIELDS if given.get(name)}
    expires_at = time.time() + _REREAD_SECONDS
    if given.get("Expiration"):
        expires_at = datetime.fromisoformat(str(given["Expiration"])).timestamp()
    expiration = datetime.fromtimestamp(expires_at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return Credential(json.dumps({"Version": 1, **keys, "Expiration": expiration}), tuple(keys.values()), expires_at)


def google_loan(variables: Mapping[str, str], file: str | None, *, isolated: bool) -> Loan:
    """Lend a login for Vertex AI. `file` is a key that the agent's own settings name."""
    settings = variables_named(_GOOGLE_SETTINGS, variables)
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
            f"sandbox cannot reach an instance's metadata service: {_GOOGLE_CURE}"
        )
    except (ValueError, TypeError):
        raise InvalidInput(f"{path} is not a Google login in JSON: {_GOOGLE_CURE}") from None
    called, proxies = f"the Google login in {path}", variables_named(r"(?i:\w+_proxy)", variables)
    source: CredentialSource
    if login.get("type") in ("authorized_user", "service_account"):
        proxy = proxies.get("https_proxy") or proxies.get("HTTPS_PROXY")
        source = _Granted(name=called, cure=_GOOGLE_CURE, renew_seconds=_RENEW_SECONDS, login=content, proxy=proxy)
    elif program := shutil.which("gcloud"):
        argv = (program, "auth", "application-default", "print-access-token")
        env = (*proxies.items(), ("GOOGLE_APPLICATION_CREDENTIALS", str(path)))
        source = _Printed(name=called, cure=_GOOGLE_CURE, renew_seconds=_RENEW_SECONDS, argv=argv, env=env)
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
