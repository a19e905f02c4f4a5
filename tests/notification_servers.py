"""Loopback servers for Apprise's JSON and SMTP senders."""

import json
import socketserver
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cretT0ken"


class JsonHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status_code = self.server.status_codes.pop(0) if self.server.status_codes else 200
        if status_code == 200:
            self.server.messages.append(body)
        self.send_response(status_code)
        self.end_headers()

    def do_GET(self):
        self.server.ping_paths.append(self.path)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class SmtpHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 localhost\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 continue\r\n")
                content = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.messages.append(message_from_bytes(content, policy=policy.default))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 OK\r\n")


@contextmanager
def _run_server(server, url_template):
    server.messages, server.ping_paths, server.status_codes = [], [], []
    server.port = server.server_address[1]
    server.url = url_template.format(port=server.port)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        yield server
        server.shutdown()


def run_json_server():
    """Yield a server that answers with its `status_codes` and then with 200, and keeps the accepted `messages`."""
    return _run_server(ThreadingHTTPServer(("127.0.0.1", 0), JsonHandler), f"json://127.0.0.1:{{port}}/{SECRET}")


def run_smtp_server():
    url_template = "mailto://127.0.0.1:{port}?smtp=127.0.0.1&from=nextbar@example.com&to=me@example.com"
    return _run_server(socketserver.ThreadingTCPServer(("127.0.0.1", 0), SmtpHandler), url_template)
