"""An S3 emulator on loopback, which records writes and can inject failures."""

import logging
import re
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from http import HTTPStatus
from urllib.parse import parse_qs

import httpx
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server


def is_commit(request):
    """Return whether a WSGI request is a single PUT or the completion of a multipart upload."""
    is_multipart = "uploadId" in parse_qs(request["QUERY_STRING"])
    return (request["REQUEST_METHOD"], is_multipart) in {("PUT", False), ("POST", True)}


class Bucket(ExitStack):
    """The bucket `shop`, served until the context exits.

    Attributes:
        writes: (client name, path) for each commit.
        before_write: Called with the client name and path before each commit. It may block.
        down: Whether to respond to every request with status 503.
        intercept: Called with each WSGI request. It may return (status, S3 error code) to respond
            in place of the server.
    """

    def __init__(self):
        super().__init__()
        self.writes = []
        self.before_write = None
        self.down = False
        self.intercept = None
        self._moto = DomainDispatcherApplication(create_backend_app)
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._endpoint = self.create_client_environment("owner")["AWS_ENDPOINT_URL"]

    def create_bucket(self):
        # The first request imports moto's backend, which can take longer than httpx's default.
        httpx.put(f"{self._endpoint}/shop", timeout=120, trust_env=False).raise_for_status()

    def create_client_environment(self, client_name):
        """Return the environment variables of a new client, which is identified by its port.

        An access key can't identify a client, since Tune passes the driver's key to its workers.
        """
        server = make_server(
            "127.0.0.1", 0, partial(self._handle_request, client_name), threaded=True
        )
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.callback(server.shutdown)
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
            "AWS_ACCESS_KEY_ID": "unchecked",
            "AWS_SECRET_ACCESS_KEY": "unchecked",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def get_url(self, path):
        return f"s3://shop/{path}"

    @contextmanager
    def intercept_requests(self, intercept):
        self.intercept = intercept
        try:
            yield
        finally:
            self.intercept = None

    def fail_commits(self, name, status=507, code="InsufficientStorage"):
        """Fail uploads of the objects called `name`. pyarrow doesn't retry the default status."""

        def fail_commit(request):
            if is_commit(request) and request["PATH_INFO"].endswith(f"/{name}"):
                return status, code
            return None

        return self.intercept_requests(fail_commit)

    def list_entry_writes(self, store):
        """Return (client name, key) for each write of an entry under the prefix `store`."""
        pattern = re.compile(rf"/shop/{store}/(.*)\.arrow")
        matches = ((client_name, pattern.fullmatch(path)) for client_name, path in self.writes)
        return [(client_name, match[1]) for client_name, match in matches if match]

    def _handle_request(self, client_name, request, respond):
        if self.down:
            respond("503 Slow Down", [])
            return []
        if self.intercept and (error := self.intercept(request)):
            status, code = error
            respond(f"{status} {HTTPStatus(status).phrase}", [("Content-Type", "application/xml")])
            return [f"<Error><Code>{code}</Code><Message>injected</Message></Error>".encode()]
        if is_commit(request):
            if self.before_write:
                self.before_write(client_name, request["PATH_INFO"])
            self.writes.append((client_name, request["PATH_INFO"]))
        return self._moto(request, respond)
