"""No password goes to a server whose certificate is not trusted."""

import base64
import itertools
import socketserver
import struct
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives import ciphers, padding

import detector
from detector.media import live, network_stream, playlists
from detector.media.sources import read_frames
from detector.media.urls import Url
from tests.inference.helpers import ONNX
from tests.servers import certificates, listening, send, serving
from tests.support import write_video

BAD = ["self-signed", "other host", "expired"]
LOGIN = f"Basic {base64.b64encode(b'me:se[cret').decode()}"
FRAMES = np.broadcast_to(np.arange(0, 240, 20, np.uint8)[:, None, None, None], (12, 32, 48, 3))


@pytest.fixture
def tls(monkeypatch):
    monkeypatch.setattr(network_stream, "PAUSES", ())
    monkeypatch.setattr(network_stream, "TIMEOUT", 300)  # however busy the machine is
    monkeypatch.setattr(live, "MAX_LAG_SECONDS", 1000)
    monkeypatch.setattr(live, "_MAX_WAITING", 1000)
    return certificates(monkeypatch)


@pytest.fixture
def clip():
    return write_video(Path("clip.ts"), FRAMES, "libx264", "yuv420p").read_bytes()


def playlist(*lines, ends=True):
    entries = [line if line.startswith("#") else f"#EXTINF:1,\n{line}" for line in lines]
    return "\n".join(["#EXTM3U", "#EXT-X-TARGETDURATION:1", *entries, "#EXT-X-ENDLIST" * ends]).encode()


@contextmanager
def site(files, *contexts, needs_login=True):
    """Yields its URL, and each request's login. A text in `files` is a redirect. The last context stays in use."""
    logins = []
    in_turn = itertools.chain(contexts, itertools.repeat(contexts[-1]))

    def respond(handler):
        logins.append(handler.headers["Authorization"])
        content = files.get(handler.path)
        if isinstance(content, str):
            send(handler, status=302, Location=content)
        elif needs_login and logins[-1] != LOGIN:
            send(handler, status=401, WWW_Authenticate='Basic realm="camera"')
        elif content is None:
            send(handler, status=404)
        elif handler.headers.get("Range", "-").endswith("-"):
            send(handler, content)
        else:
            first, last = map(int, handler.headers["Range"].removeprefix("bytes=").split("-"))
            send(handler, content[first : last + 1], status=206)

    with serving(respond, in_turn.__next__) as host:
        yield f"https://me:se[cret@{host}", logins


def levels(url, insecure=False):
    return [round(picture.pixels.mean() / 20) for _, picture in read_frames([Url(url, insecure)])]


@pytest.mark.parametrize("path", ["/clip.ts", "/a.m3u8"])
@pytest.mark.parametrize("certificate", ["trusted", *BAD])
def test_only_a_trusted_server_gets_a_request(tls, clip, predict, certificate, path):
    with site({"/clip.ts": clip, "/a.m3u8": playlist("clip.ts")}, tls[certificate]) as (url, logins):
        result, lines = predict(url + path, "--draw", "false")
        assert "cret" not in result.err
        if certificate != "trusted":
            assert result.status == 2
            assert "--insecure" in result.err
            assert logins == []
            result, lines = predict(url + path, "--draw", "false", "--insecure")
    assert result.status == 0
    assert len(lines) == len(FRAMES)


def test_python_has_the_same_check_and_keyword(tls, clip):
    model = detector.load(ONNX)
    with site({"/clip.ts": clip}, tls["self-signed"]) as (url, logins):
        with pytest.raises(detector.UserError, match="certificate"):
            list(model.stream(f"{url}/clip.ts"))
        assert logins == []
        assert len(list(model.stream(f"{url}/clip.ts", insecure=True))) == len(FRAMES)


@pytest.mark.parametrize("link", ["redirect", "segment", "key"])
@pytest.mark.parametrize("certificate", BAD)
def test_a_trusted_server_cannot_lead_to_one_that_is_not(tls, clip, certificate, link):
    with site({"/clip.ts": clip}, tls[certificate]) as (other, logins):
        first = {
            "redirect": f"{other}/clip.ts".replace("[", "%5B"),
            "segment": playlist(f"{other}/clip.ts".replace("[", "%5B")),
            "key": playlist(f'#EXT-X-KEY:METHOD=AES-128,URI="{other}/key"'.replace("[", "%5B"), "clip.ts"),
        }
        with (
            site({"/a.m3u8": first[link], "/clip.ts": clip}, tls["trusted"]) as (url, _),
            pytest.raises(detector.UserError, match="certificate"),
        ):
            levels(f"{url}/a.m3u8")
    assert logins == []


@pytest.mark.parametrize("trusted_connections", [1, 2, 3, 4, 5])
def test_every_connection_of_a_playlist_is_checked(tls, clip, trusted_connections):
    contexts = [tls["trusted"]] * trusted_connections + [tls["self-signed"]]
    with (
        site({"/clip.ts": clip, "/a.m3u8": playlist("clip.ts")}, *contexts) as (url, logins),
        pytest.raises(detector.UserError, match="certificate"),
    ):
        levels(f"{url}/a.m3u8")
    assert len(logins) == trusted_connections


def test_a_playlists_password_goes_to_no_other_server(tls, clip):
    with site({"/clip.ts": clip}, tls["trusted"]) as (other, logins):
        files = {"/a.m3u8": playlist(other.replace("me:se[cret@", "") + "/clip.ts")}
        with site(files, tls["trusted"]) as (url, _), pytest.raises(detector.UserError, match="401"):
            levels(f"{url}/a.m3u8")
    assert set(logins) == {None}


def encrypted(content, key, iv):
    padder = padding.PKCS7(128).padder()
    encryptor = ciphers.Cipher(ciphers.algorithms.AES(key), ciphers.modes.CBC(iv)).encryptor()
    return encryptor.update(padder.update(content) + padder.finalize()) + encryptor.finalize()


@pytest.mark.parametrize("name", ["redirected", "variants", "ranges", "encrypted"])
def test_playlists_as_servers_write_them_give_every_frame(tls, clip, name):
    key = bytes(range(16))
    half = len(clip) // 376 * 188
    ranges = f"#EXT-X-BYTERANGE:{half}@0", "clip.ts", f"#EXT-X-BYTERANGE:{len(clip) - half}@{half}", "clip.ts"
    files = {
        "/redirected.m3u8": "/deep/a.m3u8",
        "/variants.m3u8": b"#EXTM3U\r\n#EXT-X-STREAM-INF:BANDWIDTH=1000\r\nredirected.m3u8\r\n",
        "/ranges.m3u8": playlist(*ranges),
        "/encrypted.m3u8": playlist('#EXT-X-KEY:METHOD=AES-128,URI="key"', "encrypted.ts"),
        "/deep/a.m3u8": playlist("my clip.ts"),
        "/deep/my%20clip.ts": clip,
        "/clip.ts": clip,
        "/key": key,
        "/encrypted.ts": encrypted(clip, key, iv=bytes(16)),
    }
    with site(files, tls["trusted"], needs_login=False) as (url, _):
        assert levels(f"{url}/{name}.m3u8") == list(range(len(FRAMES)))


@pytest.mark.parametrize("second", ["absent.ts", "file:clip.ts"])
def test_a_segment_that_is_missing_or_a_local_file_is_an_error(tls, clip, second):
    files = {"/clip.ts": clip, "/a.m3u8": playlist("clip.ts", second)}
    with site(files, tls["trusted"]) as (url, _), pytest.raises(detector.UserError, match=r"404|not http"):
        levels(f"{url}/a.m3u8")


def test_a_live_playlist_goes_on_past_a_missing_segment(tls, clip):
    class Growing(dict):
        def get(self, path):
            content = super().get(path)
            if path == "/absent.ts":
                self["/a.m3u8"] = playlist("clip.ts", "absent.ts", "clip.ts")
            return content

    files = Growing({"/clip.ts": clip, "/a.m3u8": playlist("clip.ts", "absent.ts", ends=False)})
    frames = []
    with site(files, tls["trusted"]) as (url, _), pytest.raises(detector.UserError, match="404"):
        frames.extend(read_frames([Url(f"{url}/a.m3u8")]))
    assert len(frames) == 2 * len(FRAMES)


def test_a_playlist_is_never_fetched_in_the_thread_that_gets_ctrl_c(tls, clip, monkeypatch):
    threads = set()
    fetch = playlists._Fetcher.open

    def noting(*arguments):
        threads.add(threading.current_thread())
        return fetch(*arguments)

    monkeypatch.setattr(playlists._Fetcher, "open", noting)
    with site({"/clip.ts": clip, "/a.m3u8": playlist("clip.ts")}, tls["trusted"]) as (url, _):
        assert len(levels(f"{url}/a.m3u8")) == len(FRAMES)
    assert len(threads) == 1
    assert threading.main_thread() not in threads


def rtsp_camera(clip, requests):
    """Sends MPEG-TS in RTP packets, over the connection itself."""

    class Camera(socketserver.StreamRequestHandler):
        def handle(self):
            while lines := list(iter(lambda: self.rfile.readline().decode().strip(), "")):
                method = lines[0].split()[0]
                headers = dict(line.split(": ", 1) for line in lines[1:])
                requests.append(method)
                self.answer(method, headers)
                if method == "PLAY":
                    return self.play()

        def answer(self, method, headers):
            status = "200 OK" if headers.get("Authorization") == LOGIN else "401 Unauthorized"
            is_described = method == "DESCRIBE" and status == "200 OK"
            body = "v=0\r\nc=IN IP4 127.0.0.1\r\nm=video 0 RTP/AVP 33\r\na=control:video\r\n" * is_described
            self.wfile.write(
                f'RTSP/1.0 {status}\r\nCSeq: {headers["CSeq"]}\r\nSession: 1\r\nWWW-Authenticate: Basic realm="a"\r\n'
                f"Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
            )

        def play(self):
            for number, start in enumerate(range(0, len(clip), 188)):
                packet = struct.pack("!BBHII", 0x80, 33, number, number, 1) + clip[start : start + 188]
                self.wfile.write(struct.pack("!cBH", b"$", 0, len(packet)) + packet)

    return Camera


@pytest.mark.parametrize("certificate", ["trusted", *BAD])
def test_rtsps_is_checked(tls, clip, predict, certificate):
    requests = []
    with listening(rtsp_camera(clip, requests), lambda: tls[certificate]) as host:
        arguments = f"rtsps://me:se[cret@{host}/live", "--draw", "false"
        result, lines = predict(*arguments)
        if certificate != "trusted":
            assert "--insecure" in result.err
            assert requests == []
            result, lines = predict(*arguments, "--insecure")
    assert lines, result.err


@pytest.mark.parametrize("certificate", ["trusted", *BAD])
def test_rtmps_is_checked(tls, certificate):
    received = []

    class Server(socketserver.StreamRequestHandler):
        def handle(self):
            received.extend(self.rfile.read(1))

    with listening(Server, lambda: tls[certificate]) as host, pytest.raises(detector.UserError):
        levels(f"rtmps://{host}/live/key")
    assert bool(received) == (certificate == "trusted")
