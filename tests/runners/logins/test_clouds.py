import json
import os
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from keryx.core.errors import InvalidInput, Unavailable
from keryx.core.redaction import Redactor
from keryx.runners.logins.clouds import aws_loan, google_loan
from keryx.runners.logins.lender import Lender
from tests.support.gate import Receiver
from tests.support.machine import write_files

KEYS = {"AccessKeyId": "AKIASHORTLIVED", "SecretAccessKey": "short-lived-secret", "SessionToken": "session-token"}


def lent(loan, folder):
    loan.check("", Redactor())
    Lender(loan, folder / "lent", Redactor(), isolated=True).close()
    return json.loads((folder / "lent/aws.json").read_text())


def test_an_aws_file_with_a_byte_order_mark_and_crlf_is_read(user):
    write_files(user, {".aws/credentials": "\ufeff[default]\r\naws_access_key_id=A\r\naws_secret_access_key = S\r\n"})
    assert lent(aws_loan({}, None, isolated=True), user).items() >= {("AccessKeyId", "A"), ("SecretAccessKey", "S")}


def test_a_credential_process_runs_on_the_host(user):
    write_files(user, {".aws/config": f"[profile a]\ncredential_process = /bin/cat {user}/k", "k": json.dumps(KEYS)})
    assert lent(aws_loan({"AWS_PROFILE": "a"}, None, isolated=True), user).items() >= KEYS.items()


@pytest.mark.parametrize(
    ("config", "cure"),
    [
        ("", "aws configure"),
        ("[default]\nsso_session = work", "needs the AWS CLI"),
        ("[default]\ncredential_process = echo []", "lacks an access key"),
        (f"[default]\ncredential_process = echo '{json.dumps(KEYS | {'Expiration': '2020-01-01T00:00Z'})}'", "expired"),
    ],
)
def test_an_aws_profile_without_a_login_is_refused(user, config, cure):
    write_files(user, {".aws/config": config})
    with pytest.raises(Unavailable, match=cure):
        aws_loan({}, None, isolated=True).check("", Redactor())


def test_a_broken_aws_file_is_named_and_not_quoted(user):
    write_files(user, {".aws/credentials": "aws_secret_access_key = private"})
    with pytest.raises(InvalidInput, match="credentials is not an INI file") as raised:
        aws_loan({}, None, isolated=True)
    assert "private" not in str(raised.value)


def test_vertex_without_a_login_is_refused_only_in_the_sandbox(user):
    assert "gcloud auth application-default login" in google_loan({}, None, isolated=True).refusal
    assert google_loan({}, None, isolated=False).refusal is None


def test_the_token_server_answers_only_with_the_lent_password(user):
    google = Receiver(reply=b'{"access_token": "for-an-hour", "expires_in": 3600}')
    login = {"type": "authorized_user", "client_id": "i", "client_secret": "s", "refresh_token": "lasting"}
    write_files(user, {"login.json": json.dumps(login | {"token_uri": google.url})})
    loan = google_loan(os.environ, str(user / "login.json"), isolated=True)
    lender = Lender(loan, user / "lent", Redactor(), isolated=False)
    try:
        given = json.loads(Path(lender.env["GOOGLE_APPLICATION_CREDENTIALS"]).read_text())
        password = Path(given["credential_source"]["file"]).read_bytes()
        with urllib.request.urlopen(given["token_url"], b"subject_token=" + password) as answer:
            assert json.load(answer)["access_token"] == "for-an-hour"
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(given["token_url"], b"subject_token=guess")
    finally:
        lender.close()
    assert lender.endpoints == (given["token_url"].removesuffix("/token"),)
    assert not any("lasting" in file.read_text() for file in (user / "lent").iterdir())
