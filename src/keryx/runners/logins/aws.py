"""Lending the one AWS credential that Bedrock is called with."""

import configparser
import json
import shlex
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from keryx.core.errors import InvalidInput
from keryx.runners.logins.loan import Loan, print_command, variables_named
from keryx.runners.logins.source import Credential, CredentialSource, Helper

_SETTINGS = r"AWS_(DEFAULT_)?REGION|AWS_ENDPOINT_URL(_BEDROCK\w*)?|AWS_USE_\w+_ENDPOINT|AWS_CA_BUNDLE"
_KEYS = r"AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)"
_CHAIN_VARIABLES = r"AWS_WEB_IDENTITY_TOKEN_FILE|AWS_CONTAINER_CREDENTIALS_\w+_URI"
_CHAIN_SETTINGS = {"role_arn", "sso_session", "sso_start_url", "login_session"}
_FIELDS = {
    "AccessKeyId": "aws_access_key_id",
    "SecretAccessKey": "aws_secret_access_key",
    "SessionToken": "aws_session_token",
}
_FILE = "aws.json"
_REREAD_SECONDS = 1_200
"""The expiry that is given to keys without one. An SDK reads them again only as it nears."""


def aws_loan(
    variables: Mapping[str, str], profile: str | None, *, isolated: bool, exporter: Helper | None = None
) -> Loan:
    """Lend a login for Bedrock. `profile` wins over keys in `variables`; `exporter` is the agent's own command."""
    loan = Loan(variables=variables_named(_SETTINGS, variables))
    if bearer := variables_named("AWS_BEARER_TOKEN_BEDROCK", variables):
        return loan | Loan(variables=bearer)
    if not isolated and not exporter:  # on the host, its SDK finds the login as it always does
        return loan | Loan(variables=variables_named(r"AWS_\w+", variables))
    name = profile or variables.get("AWS_PROFILE") or "default"
    files = (
        Path(variables.get("AWS_CONFIG_FILE") or "~/.aws/config").expanduser(),
        Path(variables.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials").expanduser(),
    )
    entries, keys = _profile(name, files), variables_named(_KEYS, variables)
    if entries.get("region") and not variables_named(r"AWS_(DEFAULT_)?REGION", variables):
        loan |= Loan(variables=dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), entries["region"]))
    if "AWS_ACCESS_KEY_ID" in keys and not exporter and not (profile and _has_login(entries)):
        return loan | Loan(variables=keys)
    source = _Exported(**vars(exporter)) if exporter else _source(name, files, entries, variables)
    if isinstance(source, str):
        return loan | Loan(refusal=source)
    header = "default" if name == "default" else f"profile {name}"
    config = f"[{header}]\ncredential_process = {shlex.join(['/bin/sh', '-c', print_command(_FILE)])}\n"
    return loan | Loan(
        variables={"AWS_PROFILE": name, "AWS_EC2_METADATA_DISABLED": "true"},
        files={"aws-config": config, "aws-credentials": ""},
        path_variables={"AWS_CONFIG_FILE": "aws-config", "AWS_SHARED_CREDENTIALS_FILE": "aws-credentials"},
        renewed_files={_FILE: source},
    )


def _has_login(entries: Mapping[str, str]) -> bool:
    return bool(entries.keys() & {*_CHAIN_SETTINGS, "aws_access_key_id", "credential_process"})


def _source(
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


def _profile(name: str, files: tuple[Path, Path]) -> dict[str, str]:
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
        entries = _profile(self.profile, self.files)
        return _credential({name: entries.get(setting) for name, setting in _FIELDS.items()})


@dataclass(frozen=True, kw_only=True)
class _Exported(Helper):
    """A command that prints what `credential_process` or `aws sts` would."""

    def fetch(self) -> Credential:
        document = json.loads(self.output())
        return _credential(document.get("Credentials", document) if isinstance(document, dict) else None)


def _credential(given: object) -> Credential:
    if not isinstance(given, dict) or not (given.get("AccessKeyId") and given.get("SecretAccessKey")):
        raise ValueError("it lacks an access key or its secret")
    keys = {name: str(given[name]) for name in _FIELDS if given.get(name)}
    expires_at = time.time() + _REREAD_SECONDS
    if given.get("Expiration"):
        expires_at = datetime.fromisoformat(str(given["Expiration"])).timestamp()
    expiration = datetime.fromtimestamp(expires_at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return Credential(json.dumps({"Version": 1, **keys, "Expiration": expiration}), tuple(keys.values()), expires_at)
