"""Whatever points into the manual, or out of it, leads somewhere."""

import re
import subprocess
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]


@cache
def blocks_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def spans_of(page):
    return [span for block in blocks_of(page) for span in block.children or ()]


def links_of(page):
    links = [span.attrs.get("href") or span.attrs.get("src") for span in spans_of(page)]
    return [link for link in links if link and not urlsplit(link).scheme]


def anchors_of(page):
    """As GitHub makes them from the headings."""
    blocks = blocks_of(page)
    headings = [blocks[index + 1].content for index, block in enumerate(blocks) if block.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, source):
    path, _, anchor = link.partition("#")
    target = (source.parent / path).resolve() if path else source
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, link) for page in PAGES for link in links_of(page)]
    assert links
    assert [f"{page.relative_to(ROOT)}: {link}" for page, link in links if not leads_somewhere(link, page)] == []


def test_a_link_to_a_missing_file_or_heading_is_found():
    tried = ["docs/concepts.md#glossary", "#limits", "docs/concepts.md#limits", "#glossary", "concepts.md"]
    assert [link for link in tried if leads_somewhere(link, ROOT / "README.md")] == tried[:2]


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links_of(ROOT / "README.md")}
    assert [page for page in MANUAL if page not in linked] == []


def test_every_page_that_the_source_names_exists():
    command = ["git", "grep", "-Io", "-E", r"docs/[a-z/-]+\.md(#[a-z0-9-]+)?", "--", ":!*.md", ":!tests"]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line for line in found if not leads_somewhere(line.partition(":")[2], ROOT / "README.md")] == []


def test_every_source_path_in_the_pages_for_developers_exists():
    pages = ROOT.glob("docs/development/*.md")
    quoted = {span.content for page in pages for span in spans_of(page) if span.type == "code_inline"}
    paths = [text for text in sorted(quoted) if re.fullmatch(r"[a-z_]+/[a-z_./]*", text)]
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
