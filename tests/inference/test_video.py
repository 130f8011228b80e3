import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from detector.media.images import read_image
from detector.media.video_reader import read_video
from tests.support import ROOT, command

STEADY = list(range(30))
VARIABLE = [*range(15), *range(15, 105, 6)]
CODECS = {".mp4": "h264", ".mkv": "h264", ".MTS": "h264", ".avi": "mpeg4", ".flv": "flv", ".mpg": "mpeg2video"}


def make(name, ticks=STEADY, audio_seconds=0, picture=None, prepare=lambda stream: None):
    """Frames of noise, or of `picture`, at the given thirtieths of a second."""
    random, suffix = np.random.default_rng(0), Path(name).suffix
    options = {"movflags": "faststart"} if suffix == ".mp4" else {}
    with av.open(str(Path(name).absolute()), "w", container_options=options) as container:
        stream = container.add_stream(CODECS.get(suffix, "ffv1"), 30)
        stream.height, stream.width = (64, 96) if picture is None else picture.shape[:2]
        stream.pix_fmt = "yuv420p" if suffix in CODECS else "bgr0"
        prepare(stream)
        if audio_seconds:
            audio = container.add_stream("mp2" if suffix in (".avi", ".mpg") else "aac", 48000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 48000 * audio_seconds), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 48000, 0
            container.mux(audio.encode(silence) + audio.encode())
        for tick in ticks:
            pixels = random.integers(0, 255, (64, 96, 3), np.uint8) if picture is None else picture
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = tick, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(name)


def deep_video(values, layout):
    with av.open("deep.mkv", "w") as container:
        stream = container.add_stream("ffv1", 30)
        stream.height, stream.width = values.shape[:2]
        stream.pix_fmt = layout
        container.mux(stream.encode(av.VideoFrame.from_ndarray(values, layout)) + stream.encode())
    return Path("deep.mkv")


def starts(path):
    """Where the frames lie in the file."""
    with av.open(str(path)) as container:
        return [packet.pos for packet in container.demux(video=0) if packet.pos]


def times(path):
    with av.open(str(path)) as container:
        return [frame.time for frame in container.decode(video=0)]


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize(
    "kind", [{"audio_seconds": 3}, {"ticks": VARIABLE}, {"ticks": range(300, 330)}], ids=["audio", "variable", "late"]
)
def test_a_whole_video_passes_and_half_of_it_is_cut_off(predict, suffix, kind):
    path = make(f"a{suffix}", **kind)
    result, lines = predict(path, "--draw", "false")
    assert (result.status, len(lines)) == (0, 30) and "Warning" not in result.err
    path.write_bytes(path.read_bytes()[: starts(path)[12] + 500])
    result, lines = predict(path, "--draw", "false")
    assert result.status == 1 and "cut off" in result.err and 0 < len(lines) < 30


@pytest.mark.parametrize(("suffix", "offset"), [(".mp4", 0), (".avi", -8), (".mkv", 0), (".MTS", 7)])
def test_a_cut_between_two_frames_is_noticed(predict, suffix, offset):
    path = make(f"a{suffix}")
    path.write_bytes(path.read_bytes()[: starts(path)[15] + offset])
    assert "cut off" in predict(path)[0].err


def test_damage_in_the_middle_is_reported_and_the_rest_is_read(predict):
    path = make("a.mp4")
    start, content = starts(path)[10], path.read_bytes()
    path.write_bytes(content[:start] + b"\xff" * 64 + content[start + 64 :])
    result, lines = predict(path)
    assert result.status == 1 and "damaged" in result.err and len(lines) > 20


def test_the_content_decides_where_the_suffix_says_nothing(predict):
    make("a.mkv").rename("12:30.rec")
    Path("notes.txt").write_text("FFmpeg can play text.\n" * 200)
    result, lines = predict("12:30.rec", "notes.txt")
    assert len(lines) == 30 and "notes.txt cannot be read as an image" in result.err


def test_joined_recordings_keep_rising_times(predict):
    Path("joined.MTS").write_bytes(make("a.MTS").read_bytes() * 2)
    result, lines = predict("joined.MTS")
    assert result.status == 0
    np.testing.assert_allclose([line["time"] for line in lines], np.arange(60) / 30, atol=1e-3)


def test_the_output_is_h264_for_browsers_with_the_sources_timing(predict):
    _, lines = predict(make("a.mkv", VARIABLE))
    for found in ([line["time"] for line in lines], times("runs/predict/a.mp4")):
        np.testing.assert_allclose(found, np.array(VARIABLE) / 30, atol=1e-3)
    with av.open("runs/predict/a.mp4") as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    content = Path("runs/predict/a.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


def test_odd_sides_and_colours_survive(predict):
    _, lines = predict(make("a.nut", picture=np.full((45, 63, 3), (200, 40, 90), np.uint8)), "--conf", 1)
    assert (lines[0]["width"], lines[0]["height"]) == (63, 45)
    _, image = next(read_video(Path("runs/predict/a.mp4")))
    assert image.shape == (46, 64, 3) and np.abs(image - np.array([200, 40, 90])).max() <= 4


@pytest.mark.parametrize(("aspect", "width"), [(Fraction(2), 192), (Fraction(2, 3), 64)])
def test_pixels_that_are_not_square_are_read_and_drawn_as_players_show_them(predict, aspect, width):
    path = make("a.MTS", [0, 1], prepare=lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", aspect))
    assert {(line["width"], line["height"]) for line in predict(path)[1]} == {(width, 64)}
    assert next(read_video(Path("runs/predict/a.mp4")))[1].shape == (64, width, 3)


def test_metadata_may_be_in_any_encoding():
    path = make("a.mkv", [0, 1], prepare=lambda stream: stream.metadata.update(title="cafXX"))
    path.write_bytes(path.read_bytes().replace(b"cafXX", b"caf\xe9\xff"))
    assert len(list(read_video(path))) == 2


@pytest.mark.parametrize("pixel_range", [None, (500, 3700), "image"], ids=str)
@pytest.mark.parametrize("layout", ["gray16le", "rgb48le"])
def test_a_frame_of_16_bits_is_read_as_a_png_of_its_values(layout, pixel_range):
    shape = (32, 48) if layout == "gray16le" else (32, 48, 3)
    values = np.random.default_rng(0).integers(0, 4096, shape, np.uint16)
    cv2.imwrite("a.png", values if values.ndim == 2 else values[..., ::-1])
    ((_, frame),) = read_video(deep_video(values, layout), pixel_range)
    np.testing.assert_array_equal(frame, read_image("a.png", pixel_range=pixel_range))


@pytest.mark.parametrize("gain", [1, 16], ids=["as the sensor gave them", "widened to 16 bits"])
def test_a_frame_of_12_bits_suits_a_range_of_either_scale(gain):
    values = np.random.default_rng(0).integers(0, 4096, (32, 48), np.uint16)
    ((_, frame),) = read_video(deep_video(values, "gray12le"), (500 * gain, 3700 * gain))
    np.testing.assert_allclose(frame[..., 0], (values.clip(500, 3700) - 500) / 3200 * 255, atol=0.6)


@pytest.mark.parametrize(("degrees", "mirrored"), [(90, False), (180, False), (-90, False), (0, True), (90, True)])
def test_frames_are_turned_as_players_show_them(degrees, mirrored):
    stored = np.zeros((64, 96, 3), np.uint8)
    stored[:16, :32] = 255
    path = make("a.mp4", [0, 1], picture=stored, prepare=lambda stream: stream.set_display_rotation(degrees, mirrored))
    shown = np.rot90(stored, degrees // 90)
    for _, image in read_video(path):
        np.testing.assert_array_equal(image > 127, (shown[:, ::-1] if mirrored else shown) > 127)
    if not mirrored:
        np.testing.assert_array_equal(cv2.VideoCapture(str(path)).read()[1] > 127, shown > 127)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("frames", [10, 150], ids=["at the end", "on the way"])
def test_a_video_that_cannot_be_written_fails_and_keeps_the_older_files(predict, frames):
    import resource

    predict(make("a.mkv", range(2)), "--out", "out")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    make("a.mkv", range(frames))
    done = subprocess.run(
        command("predict", "--weights", ROOT / "tests/stored/1/model.onnx", "--source", "a.mkv", "--out", "out"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "out/a.mp4" in done.stderr
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before
