import socket
import threading

import pytest

from keryx.core.errors import Unavailable
from keryx.runners.reviewers import ask_model
from keryx.runners.settings import ReviewerConfig

ODD_USAGE = b'HTTP/1.0 200 OK\r\n\r\n{"choices": [{"message": {"content": "fine"}}], "usage": 7}'


@pytest.mark.parametrize(
    ("answer", "cause"), [(b"SSH-2.0-OpenSSH\r\n", "did not answer"), (ODD_USAGE, "not a chat completion")]
)
def test_an_endpoint_that_is_no_model_is_unavailable_and_no_internal_error(answer, cause, monkeypatch):
    def serve():
        with server.accept()[0] as connection:
            connection.sendall(answer)
            connection.shutdown(socket.SHUT_WR)
            while connection.recv(4096):
                pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        config = ReviewerConfig(base_url=f"http://127.0.0.1:{server.getsockname()[1]}", model="any")
        with pytest.raises(Unavailable, match=cause):
            ask_model(config, [].append, "Is it polite?")
