"""Cameras and streams, from stand-ins and a server on the loopback address."""

import base64
import json
import re
import threading
from fractions import Fraction
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest

import detector
from detector.media import live, network_stream
from detector.media.frames import Frame
from detector.media.sources import read_frames
from detector.media.urls import Url, as_url
from detector.media.video_reader import read_video
from tests.inference.helpers import ONNX
from tests.inference.test_video import make
from tests.servers import serving

PATIENCE = 300  # seconds; only a test that has failed waits so long
JPEG = cv2.imencode(".jpg", np.zeros((32, 48, 3), np.uint8))[1].tobytes()


@pytest.fixture
def patient(monkeypatch):
    """No frame of a short burst is dropped, however busy the machine."""
    monkeypatch.setattr(live, "MAX_LAG_SECONDS", 1000)
    monkeypatch.setattr(live, "_MAX_WAITING", 1000)
    monkeypatch.setattr(network_stream, "TIMEOUT", PATIENCE)


def send_frames(handler, count):
    handler.send_response(200)
    handler.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
    handler.end_headers()
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(JPEG), JPEG)
    handler.wfile.write(part * count)


def test_a_stream_reconnects_and_then_ends_with_a_clear_error(patient, monkeypatch, caplog):
    monkeypatch.setattr(network_stream, "PAUSES", (0, 0))
    connections = iter([5, 0, 3])

    def respond(handler):
        count = next(connections, 0)
        send_frames(handler, count) if count else handler.send_error(503)

    seen = []
    with serving(respond) as host, pytest.raises(detector.UserError, match="dropped after 8 frames") as error:
        seen.extend(detector.load(ONNX).stream(f"http://me:secret@{host}/live"))
    assert [(prediction.frame, prediction.dropped) for prediction in seen] == [(number, 0) for number in range(8)]
    assert seen[0].file == f"http://{host}/live"
    assert "Reconnecting" in caplog.text
    assert "secret" not in f"{caplog.text} {error.value}"


def test_a_slow_reader_gets_the_newest_frame_and_the_count_of_those_dropped(monkeypatch, caplog):
    monkeypatch.setattr(live, "MAX_LAG_SECONDS", -1)
    sent = threading.Event()
    taken = threading.Event()

    def source():
        for number in range(40):
            yield Frame(3, number=number, after_gap=number == 10, dropped=0), partial(np.full, 1, number)
            if number in (19, 39):
                sent.set()
                taken.wait(PATIENCE)
                taken.clear()

    frames = live.keeping_up(source())
    seen = [next(frames)]
    for _ in range(2):
        assert sent.wait(PATIENCE)
        sent.clear()
        seen.append(next(frames))
        taken.set()
    assert not list(frames)
    summary = [(frame.number, frame.dropped, frame.continues, pixels[0]) for frame, pixels in seen]
    assert summary == [(0, 0, False, 0), (19, 18, False, 19), (39, 37, True, 39)]
    assert "37 of its 40 frames" in caplog.text


def test_a_file_on_a_server_gives_every_frame_as_players_show_it(patient, monkeypatch):
    monkeypatch.setattr(live, "MAX_LAG_SECONDS", -1)

    def turn_and_widen(stream):
        stream.set_display_rotation(90)
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = make("a.mp4", prepare=turn_and_widen)

    def respond(handler):
        handler.send_response(200)
        handler.send_header("Content-Length", path.stat().st_size)
        handler.end_headers()
        handler.wfile.write(path.read_bytes())

    with serving(respond) as host:
        served = [picture.pixels for _, picture in read_frames([Url(f"http://{host}/a.mp4")])]
    assert served[0].shape == (192, 64, 3)
    np.testing.assert_array_equal(served, [pixels for _, pixels in read_video(path)])


def test_stopping_a_camera_keeps_its_results_and_its_earlier_recordings(predict, patient, monkeypatch):
    class Camera:
        def __init__(self, number):
            self.left = 5

        def read(self):
            self.left -= 1
            if self.left < 0:
                raise KeyboardInterrupt
            return True, np.zeros((48, 64, 3), np.uint8)

        def get(self, _):
            return 0

        def release(self):
            pass

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    for _ in range(2):
        assert predict(2, "--out", "out")[0].status == 130
    lines = [json.loads(line) for line in Path("out/predictions.jsonl").read_text().splitlines()]
    assert [(line["frame"], line["dropped"]) for line in lines] == [(number, 0) for number in range(5)] * 2
    assert [len(list(read_video(Path("out", name)))) for name in ("camera2.mp4", "camera2-2.mp4")] == [5, 5]


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://me:hunter@10.0.0.1/ch{}",
        "rtsp://me:hun/ter@10.0.0.1/ch{}",
        "rtsp://me:77/hunter@camera/ch{}",
        "rtsp://me:hun#ter@10.0.0.1:554/cam?channel={}",
        "rtsp://me:hun[ter@[::1]:554/ch{}",
        "rtsp://me:x@hun/ter@10.0.0.1/ch{}",
        "rtsp://10.0.0.1/user=me&password=hunter&channel={}&stream=0.sdp",
        "rtsp://10.0.0.1:554/user=me_password=x@hunter/{}",
        "http://10.0.0.1/video.cgi?user=me&pwd=x@hunter&channel={}",
        "rtmp://10.0.0.1/live/hunter{}",
        "srt://10.0.0.1:9000?passphrase=hunter&streamid={}",
    ],
)
def test_a_name_has_no_password_and_tells_channels_apart(url):
    first, second = (as_url(url.format(channel)) for channel in (1, 2))
    names = f"{first} {Frame(first)!r}"
    assert not re.search("hun|ter@|ter/", names)
    assert str(first) != str(second)


@pytest.mark.parametrize("text", ["rtspp://me:hunter@camera/a", "rtsp://me:hunter", Path("rtsp://me:hunter@camera/a")])
def test_a_faulty_url_is_refused_without_being_quoted(predict, text):
    result, _ = predict(text)
    assert result.refused("URL")
    assert "hunter" not in result.err


@pytest.mark.parametrize("password", ["hunter", "hun/t#e[r?", "h@un]ter"])
def test_the_server_gets_the_password_and_the_results_do_not(predict, patient, monkeypatch, password):
    monkeypatch.setattr(network_stream, "PAUSES", ())

    def respond(handler):
        if handler.headers["Authorization"] == f"Basic {base64.b64encode(f'me:{password}'.encode()).decode()}":
            return send_frames(handler, 3)
        handler.send_response(401)
        handler.send_header("WWW-Authenticate", 'Basic realm="camera"')
        handler.end_headers()

    with serving(respond) as host:
        result, lines = predict(f"http://me:{password}@{host}/key=hunter", "--format", "coco", "--out", "out")
    written = b"".join(path.name.encode() + path.read_bytes() for path in Path("out").glob("*.json*"))
    assert lines
    assert "hun" not in result.out + result.err
    assert b"hun" not in written
