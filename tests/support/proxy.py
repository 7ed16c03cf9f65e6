"""A reverse proxy on loopback that does TLS, strips a path and takes its servers in turn."""

import ssl
import subprocess
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from threading import Thread


@contextmanager
def tls_proxy(folder, path, ports):
    """Yields its address. The certificate is self-signed."""
    pem, turns = folder / "proxy.pem", cycle(ports)
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1"]
    subprocess.run([*make, "-keyout", pem, "-out", pem], check=True, capture_output=True)

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{path}/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            upstream = HTTPConnection("127.0.0.1", port := next(turns))
            headers = dict(self.headers) | {"Host": f"127.0.0.1:{port}"}
            try:
                upstream.request(self.command, self.path.removeprefix(path), body, headers)
                reply = upstream.getresponse()
            except OSError:
                return self.send_error(502)
            self.send_response_only(reply.status)
            for header in reply.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.read())
            return upstream.close()

        do_GET = do_POST = forward

        def log_message(self, *_):
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.socket = tls.wrap_socket(proxy.socket, server_side=True)
        Thread(target=proxy.serve_forever, args=[0.05]).start()
        try:
            yield f"https://127.0.0.1:{proxy.server_port}{path}"
        finally:
            proxy.shutdown()
