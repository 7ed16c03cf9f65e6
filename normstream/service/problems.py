"""Problem details (RFC 9457): how the service says why it has no decision to give."""

from http import HTTPStatus

from normstream.schemas.json_values import encode

PROBLEM_JSON = b"application/problem+json"


class Problem(Exception):
    """`headers` are extra lines of the response, each ending in CRLF."""

    def __init__(self, status: int, detail: str, headers: bytes = b"") -> None:
        super().__init__(detail)
        self.status, self.detail = status, detail
        self.headers = headers + (b"retry-after: 1\r\n" if status in (429, 503) else b"")

    def encode(self) -> bytes:
        title = HTTPStatus(self.status).phrase
        return encode({"status": self.status, "title": title, "detail": self.detail})
