"""The certificate authorities to trust: the system's, or those in the file that `SSL_CERT_FILE` names."""

import os
import ssl
import sys

import truststore

# Debian and Alpine, Red Hat, SUSE, and the rest.
_LINUX_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def tls_context(verify: bool = True) -> ssl.SSLContext:
    """For Python's connections. Some builds of Python, such as python.org's for macOS, have no authorities."""
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_default_verify_paths()  # which reads SSL_CERT_FILE
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def ca_file() -> str | None:
    """For FFmpeg. PyAV's build for Linux looks only where Red Hat has it. The others ask the system."""
    bundles = _LINUX_BUNDLES if sys.platform == "linux" else ()
    return os.environ.get("SSL_CERT_FILE") or next(filter(os.path.isfile, bundles), None)
