import socket

from tests.support.format_1 import DIRECTORY

RUN = DIRECTORY / "purchase_run"


def test_serve_rejects_public_address_without_token(expect_input_error, tmp_path):
    message = expect_input_error("serve", RUN, "--state", tmp_path, "--host", "0.0.0.0")

    assert "BACKDROP_TOKEN" in message


def test_serve_rejects_port_in_use(expect_input_error, tmp_path, monkeypatch):
    monkeypatch.setattr("backdrop.cli.serve.SHUTDOWN_GRACE_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        _, port = other_server.getsockname()

        assert "in use" in expect_input_error("serve", RUN, "--state", tmp_path, "--port", port)


def test_serve_rejects_equal_read_and_write_tokens(expect_input_error, tmp_path, monkeypatch):
    monkeypatch.setenv("BACKDROP_TOKEN", "same")
    monkeypatch.setenv("BACKDROP_WRITE_TOKEN", "same")

    assert "must differ" in expect_input_error("serve", RUN, "--state", tmp_path)
