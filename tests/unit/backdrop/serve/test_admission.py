import pytest
from fastapi import HTTPException, Request

from backdrop.serve.admission import authorize_request
from backdrop.serve.config import TokenHashes, hash_token

NO_TOKENS = TokenHashes(None, None)
READ_TOKEN_ONLY = TokenHashes(hash_token("r"), None)
WRITE_TOKEN_ONLY = TokenHashes(None, hash_token("w"))


def get_status_code(request, tokens, is_write):
    try:
        authorize_request(request, tokens, is_write)
    except HTTPException as error:
        return error.status_code
    return 200


@pytest.mark.parametrize(
    ("tokens", "client_address", "headers", "expected_for_read", "expected_for_write"),
    [
        (NO_TOKENS, "127.0.0.1", {"host": "localhost:8000"}, 200, 200),
        (NO_TOKENS, "::1", {"host": "[::1]:8000"}, 200, 200),
        (NO_TOKENS, "192.0.2.1", {"host": "localhost"}, 403, 403),
        (READ_TOKEN_ONLY, "127.0.0.1", {}, 401, 403),
        (READ_TOKEN_ONLY, "192.0.2.1", {"authorization": "bearer r"}, 200, 403),
        (WRITE_TOKEN_ONLY, "127.0.0.1", {}, 200, 401),
        (WRITE_TOKEN_ONLY, "192.0.2.1", {"authorization": "Bearer w"}, 403, 200),
    ],
)
def test_authorize_request_allows_unguarded_access_only_from_localhost(
    tokens, client_address, headers, expected_for_read, expected_for_write
):
    """Behind Serve's proxies, the server can't know at which addresses it is reachable."""
    raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
    request = Request({"type": "http", "client": (client_address, 1), "headers": raw_headers})

    assert get_status_code(request, tokens, is_write=False) == expected_for_read
    assert get_status_code(request, tokens, is_write=True) == expected_for_write
