import pytest

from keryx.core.errors import InvalidInput
from keryx.notify.outbox import check_callback

ALLOWED = ["http://127.0.0.1:*/hitly-callback", "https://flows.example/wait/"]


@pytest.mark.parametrize("url", ["http://127.0.0.1:4100/hitly-callback", "https://FLOWS.example:443/wait/7?sig=a%2Fb"])
def test_an_address_under_an_entry_is_allowed(url):
    check_callback(url, ALLOWED)
    with pytest.raises(InvalidInput, match="callback_urls"):
        check_callback(url, [])


@pytest.mark.parametrize(
    "url",
    [
        "http://flows.example/wait/7",
        "https://flows.example:8443/wait/7",
        "https://flows.example/waiting",
        "https://flows.example.other.example/wait/7",
        "https://flows.example@other.example/wait/7",
        "https://flows.example\\@other.example/wait/7",
        "https://flows.example/wait/../admin",
        "https://flows.example/wait/%2e%2e/admin",
        "https://flows.example/wait/7\n",
        "http://127.0.0.1:*/hitly-callback",
        "file:///wait",
    ],
)
def test_any_other_is_refused(url):
    with pytest.raises(InvalidInput):
        check_callback(url, ALLOWED)
