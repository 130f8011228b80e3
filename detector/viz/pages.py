"""Self-contained HTML pages, in which users' text stays text."""

import base64
from pathlib import Path

import jinja2


def fill_page(template: Path, **values: object) -> str:
    """A template may extend `page.html`, and put a picture's bytes in a data URL with `embed`."""
    loader = jinja2.FileSystemLoader([template.parent, Path(__file__).parent])
    environment = jinja2.Environment(loader=loader, autoescape=True)
    return environment.get_template(template.name).render(values, embed=_embed)


def _embed(picture: bytes) -> str:
    return base64.b64encode(picture).decode()
