"""Every link between the documents leads to a file, and to a heading that the file has."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them: no punctuation, hyphens for spaces, and a number on a repeated heading."""
    tokens = blocks(page)
    titles = [tokens[number + 1] for number, token in enumerate(tokens) if token.type == "heading_open"]
    texts = ["".join(part.content for part in title.children) for title in titles]
    counts = Counter(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts)
    return {f"{name}-{repeat}" if repeat else name for name, count in counts.items() for repeat in range(count)}


def broken_links(page):
    parts = [part for block in blocks(page) for part in block.children or []]
    links = [part.attrGet("href") or part.attrGet("src") for part in parts if part.type in ("link_open", "image")]
    broken = []
    for link in links:
        address = urlsplit(link)
        if address.scheme:
            continue
        target = page.parent / unquote(address.path) if address.path else page
        if not target.exists() or (address.fragment and address.fragment not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_anchor_exists(page):
    assert broken_links(page) == []


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    unlisted = [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme]
    assert unlisted == []


def test_a_missing_file_picture_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("## A large `--max-det`\n## Rules\n## Rules\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    good = "[a](other.md#a-large---max-det) [b](other.md#rules-1) [c](#title) [d](https://example.com/#x) `[e](code)`"
    bad = "| [f](absent.md) | ![g](absent.png) | [h](other.md#comment) | [i\nj](#absent) |"
    page.write_text(f"# Title\n{good}\n\n{bad}\n")
    assert broken_links(page) == ["absent.md", "absent.png", "other.md#comment", "#absent"]
