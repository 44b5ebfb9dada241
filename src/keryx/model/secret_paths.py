"""The names under which people and programs keep secrets."""

import re
import unicodedata

_DATA = r"(json|ya?ml|toml|ini|txt|db|sqlite3?|enc)"
_SECRET = re.compile(
    r"(?!.*\.(example|sample|template|dist)$)("
    r"\.env([._-].*|rc)?|.*\.env|\.ssh|\.aws|\.azure|\.gnupg|\.kube|\.docker|gcloud|\.password-store|keyrings|keychains"
    r"|\.(netrc|npmrc|pypirc|pgpass|git-credentials|keryx)|\.claude\.json|id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub$).*"
    r"|\.(htpasswd|s3cfg|boto|my\.cnf|dev\.vars|dockercfg|terraformrc)|pip\.(conf|ini)|(.*[._-])?kubeconfig"
    r"|.*service[._-]?account.*\.json|.*\.(jks|keystore|ppk|p8|ovpn|tfvars\.json)"
    r"|.*\.(pem|key|p12|pfx|kdbx|vault|tfstate|tfvars)|(.*[._-])?vaults?(-data|-token)?|mcp-tokens|\.?(secrets?|credentials)"
    rf"|(.*[._-])?(auth|oauth|tokens?|secrets?|credentials?|creds|vault)([._-].*)?(?<=\.){_DATA}(-wal|-shm)?"
    r")(\.(bak|old|orig|backup|corrupt|swp)\b.*|~)?",
    re.DOTALL,
)


def folded(name: str) -> str:
    """As a file system that ignores case may compare it. Windows also ignores dots and spaces at the end."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(". ")


def is_secret_name(name: str) -> bool:
    return _SECRET.fullmatch(folded(name)) is not None
