"""Transparent images are read as a viewer shows them, and no ink vanishes into its page."""

from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from detector.data.dataset import open_dataset
from detector.media.forms import as_picture
from detector.media.images import read_image, read_pages
from detector.media.sources import read_frames
from tests.data.writers import put, yolo

INK = np.zeros((32, 48), bool)
INK[8:16, 16:32] = True


def drawing(ink, hidden):
    return np.dstack([np.where(INK, ink, hidden)] * 3 + [INK * 255]).astype(np.uint8)


def shown(ink, page):
    return np.dstack([np.where(INK, ink, page)] * 3)


def save_with_palette(name, ink):
    image = Image.fromarray(INK.astype(np.uint8)).convert("P")
    image.putpalette([abs(ink - 1)] * 3 + [ink] * 3)
    image.save(name, transparency=0)


def save_with_key(name, ink, mode):
    hidden = abs(ink - 1)
    key = hidden if mode == "L" else (hidden,) * 3
    Image.fromarray(drawing(ink, hidden)).convert(mode).save(name, transparency=key)


def save_deep_with_key(name, ink):
    Image.fromarray(np.where(INK, ink * 257, 7).astype(np.uint16)).save(name, transparency=7)


def save_with_channel(name, ink, mode="RGBA"):
    Image.fromarray(drawing(ink, ink)).convert(mode).save(name, lossless=True, quality=100)


def save_deep_with_channel(name, ink):
    cv2.imwrite(name, drawing(ink, ink).astype(np.uint16) * 257)


KINDS = {
    "rgba.png": save_with_channel,
    "rgba.tif": save_with_channel,
    "rgba.webp": save_with_channel,
    "rgba.avif": save_with_channel,
    "rgba.jp2": save_with_channel,
    "grey.png": lambda name, ink: save_with_channel(name, ink, "LA"),
    "palette.png": save_with_palette,
    "palette.gif": save_with_palette,
    "grey-key.png": lambda name, ink: save_with_key(name, ink, "L"),
    "rgb-key.png": lambda name, ink: save_with_key(name, ink, "RGB"),
    "deep-key.png": save_deep_with_key,
    "deep.png": save_deep_with_channel,
    "deep.tif": save_deep_with_channel,
}


@pytest.mark.parametrize(("ink", "page"), [(0, 255), (255, 0), (90, 255)])
@pytest.mark.parametrize("name", KINDS)
def test_training_and_prediction_see_the_ink(name, ink, page):
    Path("set").mkdir()
    file = f"set/{name}"
    KINDS[name](file, ink)
    put(Path(file).with_suffix(".txt"), yolo())
    with Image.open(file) as image:
        pictures = {
            "training": open_dataset("set").splits["all"].with_pixel_range(None).images.read(0),
            "all 16 bits": read_image(file, pixel_range=(0, 65535)),
            "pages": next(read_pages(file)),
            "bytes": as_picture(Path(file).read_bytes(), None).pixels,
            "PIL": as_picture(image, None).pixels,
        }
    for way, pixels in pictures.items():
        np.testing.assert_allclose(pixels.astype(int), shown(ink, page), atol=2, err_msg=way)


def test_partial_transparency_is_blended_onto_white():
    rgba = np.random.default_rng(0).integers(0, 256, (40, 40, 4), np.uint8)
    Image.fromarray(rgba).save("a.png")
    opacity = rgba[..., 3:] / 255
    np.testing.assert_allclose(read_image("a.png"), rgba[..., :3] * opacity + 255 * (1 - opacity), atol=1)


def test_black_and_white_ink_together_get_a_grey_page():
    Image.fromarray(np.vstack([drawing(0, 0), drawing(255, 0)])).save("a.png")
    np.testing.assert_array_equal(read_image("a.png"), np.vstack([shown(0, 128), shown(255, 128)]))


def test_white_inside_a_dark_outline_keeps_the_white_page():
    rgba = drawing(0, 0)
    rgba[9:15, 17:31] = 255
    Image.fromarray(rgba).save("a.png")
    assert read_image("a.png")[0, 0].tolist() == [255] * 3


def test_an_unused_fourth_channel_hides_nothing_and_a_blank_page_is_white():
    rgb = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(np.dstack([rgb, np.zeros((8, 8), np.uint8)])).save("screen.png")
    Image.new("RGBA", (8, 8)).save("blank.png")
    np.testing.assert_array_equal(read_image("screen.png"), rgb)
    assert read_image("blank.png").min() == 255


@pytest.mark.parametrize("pixel_range", [None, (0, 65535)])
def test_the_alpha_turns_with_its_image(pixel_range):
    exif = Image.Exif()
    exif[0x0112] = 6
    values = drawing(0, 0).astype(np.uint16) * 257
    _, content = cv2.imencodeWithMetadata(
        ".png", values, [cv2.IMAGE_METADATA_EXIF], [np.frombuffer(exif.tobytes()[6:], np.uint8)]
    )
    put("a.png", content.tobytes())
    np.testing.assert_array_equal(read_image("a.png", pixel_range=pixel_range), np.rot90(shown(0, 255), -1))


@pytest.mark.parametrize(("ink", "page"), [(0, 255), (255, 0)])
def test_arrays_are_blended_as_files_are(ink, page):
    rgba = drawing(ink, ink)
    for array in (rgba, rgba.astype(np.uint16) * 257, rgba / 255, torch.from_numpy(rgba).permute(2, 0, 1)):
        np.testing.assert_array_equal(as_picture(array, None).pixels, shown(ink, page))


def test_video_frames_are_blended_as_files_are():
    with av.open("a.mov", "w") as video:
        stream = video.add_stream("png", rate=1, width=48, height=32, pix_fmt="rgba")
        video.mux(stream.encode(av.VideoFrame.from_ndarray(drawing(0, 0), format="rgba")))
        video.mux(stream.encode())
    ((_, picture),) = read_frames([Path("a.mov")])
    np.testing.assert_array_equal(picture.pixels, shown(0, 255))
