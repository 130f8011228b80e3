"""Find the pages of an image file that holds several, such as a scan, a stack or an animation."""

from contextlib import suppress
from itertools import count
from pathlib import Path

from PIL import Image, TiffImagePlugin

_SUBFILE_TYPE = 254  # TIFF's NewSubfileType
_OVERVIEW_OR_MASK = 0b101


def list_pages(path: Path) -> list[int]:
    """Their positions in the file. Previews, depth maps and a GeoTIFF's overviews only repeat another picture."""
    with suppress(Exception), Image.open(path) as image:  # whatever is wrong with the file, reading it will say
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            return _tiff_pages(image)
        if image.format != "MPO":  # a phone's JPEG
            return list(range(getattr(image, "n_frames", 1)))
    return [0]


def _tiff_pages(image: TiffImagePlugin.TiffImageFile) -> list[int]:
    pages = []
    for position in count():
        try:
            image.seek(position)
        except EOFError:
            break
        except Exception:  # a damaged page is listed, so that reading it fails aloud
            pages.append(position)
            break
        if not image.tag_v2.get(_SUBFILE_TYPE, 0) & _OVERVIEW_OR_MASK:
            pages.append(position)
    return pages
