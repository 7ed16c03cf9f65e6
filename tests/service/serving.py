"""A small policy, and helpers that speak to a service on it."""

import socket
import uuid
from urllib.parse import urlsplit

POLICY = {
    "normstream": 1,
    "default": "allow",
    "rules": [
        {"name": "no-wiping", "tool": "wipe", "then": "block"},
        {"name": "who", "tool": "look_up", "when": {"args.who": {"ne": "me"}}, "then": "block"},
        {"name": "large", "tool": "pay", "when": {"args.amount": {"gt": 500}}, "then": "approve"},
    ],
    "norms": [
        {"name": "once", "use": "limit", "tool": "pay", "max": 1},
        {"name": "cap", "use": "limit", "tool": "spend", "max": 10, "per": ["args.customer"]},
        {"name": "ssn", "use": "pattern", "kind": "tool_result", "sets": "ssn", "then": "mask"},
    ],
}


def new_name():
    return uuid.uuid4().hex


def call(tool="read", **fields):
    named = {"id": "e1", "conversation": new_name(), "agent": "support"}
    return named | {"kind": "tool_call", "tool": tool} | fields


def pay(amount=5, **fields):
    return call("pay", args={"amount": amount}, **fields)


def reference(event):
    return {"conversation": event["conversation"], "event": event["id"]}


def connect(url):
    address = urlsplit(url)
    return socket.create_connection((address.hostname, address.port), timeout=20)


def head(token, length, path="/v1/check", more=""):
    size = "transfer-encoding: chunked" if length is None else f"content-length: {length}"
    return f"POST {path} HTTP/1.1\r\nauthorization: Bearer {token}\r\n{size}\r\n{more}\r\n".encode()


def read_all(connection):
    with connection, connection.makefile("rb") as stream:
        return stream.read().decode()
