"""An OpenID Connect provider on loopback: it publishes keys, and signs JWTs with them."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

AUDIENCE = "normstream"


class IdentityProvider:
    def __init__(self):
        self.keys, self.fetches, self.broken = {}, 0, None
        self.add_key("k1")
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = provider.broken or (200, json.dumps(provider.document(self.path)))
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body.encode())

            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                self.do_GET()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.issuer = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01]).start()

    def add_key(self, name):
        self.keys[name] = ec.generate_private_key(ec.SECP256R1())

    def document(self, path):
        if path != "/keys":
            return {"issuer": self.issuer, "jwks_uri": f"{self.issuer}/keys"}
        self.fetches += 1
        return {
            "keys": [
                ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": name, "use": "sig"}
                for name, key in self.keys.items()
            ]
        }

    def claims(self, **given):
        usual = {"iss": self.issuer, "aud": AUDIENCE, "sub": "bot", "exp": time.time() + 600}
        return {name: value for name, value in (usual | given).items() if value is not None}

    def token(self, kid="k1", key=None, **claims):
        return jwt.encode(self.claims(**claims), key or self.keys[kid], "ES256", {"kid": kid})

    def close(self):
        self._server.shutdown()
        self._server.server_close()
