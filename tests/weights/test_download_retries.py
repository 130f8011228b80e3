"""A download checks the server's certificate, and outlasts a dropped connection."""

import io
import sys
import zipfile
from functools import partial

import pytest

from detector import UserError
from detector.weights import download
from tests.servers import certificates, send, serving

NAME = "yolo11n.pt"  # it has no pinned hash, so any archive passes


@pytest.fixture
def content():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        file.writestr("data.pkl", bytes(600_000))
    return buffer.getvalue()


@pytest.fixture
def fetch(monkeypatch):
    """Downloads from an HTTPS server that gives these answers in turn, and takes each from the list."""
    contexts = certificates(monkeypatch)
    monkeypatch.delenv("DETECTOR_OFFLINE")
    monkeypatch.setattr(download, "PAUSES", (0, 0, 0))

    def call(answers, certificate="trusted"):
        with serving(lambda handler: answers.pop(0)(handler), lambda: contexts[certificate]) as host:
            monkeypatch.setenv("DETECTOR_WEIGHTS_URL", f"https://{host}")
            return download.locate_weights(NAME).read_bytes()

    return call


def test_it_outlasts_a_busy_server_and_dropped_connections(fetch, content):
    busy = partial(send, status=503)
    cut_off = partial(send, content=b"x" * 700_000, Content_Length=800_000)
    assert fetch([busy, lambda _: None, cut_off, partial(send, content=content)]) == content


@pytest.mark.parametrize(("status", "attempts"), [(503, 4), (404, 1)])
def test_it_tries_again_only_where_that_may_help(fetch, status, attempts):
    answers = [partial(send, status=status)] * 10
    with pytest.raises(UserError, match="another way"):
        fetch(answers)
    assert 10 - len(answers) == attempts


@pytest.mark.parametrize("certificate", ["self-signed", "other host", "expired"])
def test_a_bad_certificate_is_refused(fetch, content, certificate):
    with pytest.raises(UserError, match="certificate"):
        fetch([partial(send, content=content)], certificate)


@pytest.mark.skipif(sys.platform != "linux", reason="no test can add to the authorities of other systems")
def test_the_systems_authorities_are_used_where_python_has_none(fetch, content, monkeypatch):
    """truststore's list of a Linux system's bundles stands in for the keychain of macOS."""
    openssl = pytest.importorskip("truststore._openssl")
    monkeypatch.setattr(openssl, "_CA_FILE_CANDIDATES", ["authority.pem"])
    monkeypatch.setenv("SSL_CERT_FILE", "absent")
    monkeypatch.setenv("SSL_CERT_DIR", "absent")
    assert fetch([partial(send, content=content)]) == content
