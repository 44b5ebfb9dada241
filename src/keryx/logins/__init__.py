"""Lending a user's model login, and the settings that a runner keeps, to a task."""

from keryx.logins._aws import aws_loan
from keryx.logins._claude import CLAUDE_ENTRY, CLAUDE_LOGIN, has_keychain, is_in_keychain
from keryx.logins._google import google_loan
from keryx.logins._keeper import LoginForm, LoginKeeper
from keryx.logins._kept import guidance_loan, kept_servers, kept_skills, server_loan
from keryx.logins._lender import Lender
from keryx.logins._loan import Loan, print_command
from keryx.logins._settings import (
    SECRET_NAME,
    direct_loan,
    endpoints_in,
    network_loan,
    secrets_in,
    variables_named,
    with_text,
)
from keryx.logins._source import Helper, Source

__all__ = [
    "CLAUDE_ENTRY",
    "CLAUDE_LOGIN",
    "SECRET_NAME",
    "Helper",
    "Lender",
    "Loan",
    "LoginForm",
    "LoginKeeper",
    "Source",
    "aws_loan",
    "direct_loan",
    "endpoints_in",
    "google_loan",
    "guidance_loan",
    "has_keychain",
    "is_in_keychain",
    "kept_servers",
    "kept_skills",
    "network_loan",
    "print_command",
    "secrets_in",
    "server_loan",
    "variables_named",
    "with_text",
]
