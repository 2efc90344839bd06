"""Every link within the manual leads somewhere, as does every page that the product names."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("alerts/runbooks/*.md")),
]
PRODUCT = ("exporter", "scripts", "alerts", "grafana", "deploy")


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from the headings. A repeated one gets a number."""
    headings = re.findall(r"(?m)^#+ +(.+)", prose(page))
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {
        f"{name}-{names[:i].count(name)}" if name in names[:i] else name
        for i, name in enumerate(names)
    }


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for link in re.findall(r"\]\(([^)\s]+)", text):
        if re.match(r"\w+:", link):
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_broken_link_is_caught(tmp_path):
    (tmp_path / "a.md").write_text("# The `job` page\n## I/O\n## I/O\n```sh\n# comment\n```\n")
    good = ["a.md", "a.md#the-job-page", "a.md#io", "a.md#io-1", "#here", "https://example.org/x"]
    bad = ["gone.md", "a.md#comment", "a.md#io-2", "#io"]
    page = tmp_path / "b.md"
    page.write_text("# Here\n" + "".join(f"[`text`]({link})\n" for link in good + bad))
    assert list(broken_links(page)) == bad


def test_pages_that_the_product_names_exist():
    files = (path for folder in PRODUCT for path in (ROOT / folder).rglob("*"))
    named = {
        (str(path.relative_to(ROOT)), name.decode())
        for path in files
        if path.parent.name != "__pycache__" and path.is_file()
        for name in re.findall(rb"\bdocs/[\w-]+\.md", path.read_bytes())
    }
    assert named
    assert sorted((path, name) for path, name in named if not (ROOT / name).exists()) == []


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []
