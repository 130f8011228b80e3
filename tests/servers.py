"""Servers on the loopback address, with certificates of their own."""

import datetime
import ipaddress
import ssl
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

LOOPBACK = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))


def _certificate(subject, key, issuer, issuer_key, extension, days_left=1):
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string(f"CN={issuer}"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(days=2),
        not_valid_after=now + datetime.timedelta(days=days_left),
    )
    signed = builder.add_extension(extension, critical=False).sign(issuer_key, hashes.SHA256())
    return signed.public_bytes(serialization.Encoding.PEM)


def certificates(monkeypatch):
    """Trusts a new authority. Returns a server's TLS context for a good certificate, and for each kind of bad one."""
    authority = ec.generate_private_key(ec.SECP256R1())
    is_authority = x509.BasicConstraints(ca=True, path_length=None)
    Path("authority.pem").write_bytes(_certificate("authority", authority, "authority", authority, is_authority))
    monkeypatch.setenv("SSL_CERT_FILE", str(Path("authority.pem").absolute()))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    key = ec.generate_private_key(ec.SECP256R1())
    key_text = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    here = x509.SubjectAlternativeName([LOOPBACK])
    elsewhere = x509.SubjectAlternativeName([x509.DNSName("camera.invalid")])
    texts = {
        "trusted": _certificate("camera", key, "authority", authority, here),
        "self-signed": _certificate("camera", key, "camera", key, here),
        "other host": _certificate("camera", key, "authority", authority, elsewhere),
        "expired": _certificate("camera", key, "authority", authority, here, days_left=-1),
    }
    contexts = {}
    for name, text in texts.items():
        Path("server.pem").write_bytes(key_text + text)
        contexts[name] = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        contexts[name].load_cert_chain("server.pem")
    return contexts


@contextmanager
def serving(respond, tls=None):
    """Yields the host and port of a server that answers with `respond(handler)`. `tls()` gives each connection's."""

    class Handler(BaseHTTPRequestHandler):
        do_GET = respond

        def log_message(self, *_):
            """Standard error stays clean."""

    with listening(Handler, tls) as host:
        yield host


@contextmanager
def listening(handler, tls=None):
    class Server(ThreadingHTTPServer):
        daemon_threads = False  # so that closing waits for every request

        def finish_request(self, request, address):
            with tls().wrap_socket(request, server_side=True) if tls else request as connection:
                super().finish_request(connection, address)

        def handle_error(self, *_):
            """A client hangs up on a certificate that it does not trust."""

    with Server(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def send(handler, content=b"", status=200, **headers):
    handler.send_response(status)
    for name, value in ({"Content_Length": len(content)} | headers).items():
        handler.send_header(name.replace("_", "-"), value)
    handler.end_headers()
    handler.wfile.write(content)
