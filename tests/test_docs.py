"""The manual holds together: every link, heading and path that points into it leads somewhere."""

import re

import pytest

from tests.support import ROOT

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
SOURCE_FOLDERS = ("perfscope", "collectors", "models", "datasets", "dashboard", "benchmarks", "examples", "soak")
SOURCE_SUFFIXES = (".py", ".js", ".html", ".toml")


def prose(page):
    """The page without its code blocks."""
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    """What may follow `#` in a link to the page, as GitHub spells its headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_the_scripts_and_examples_that_a_page_names_exist(page):
    paths = re.findall(r"(?<![\w/])(?:benchmarks|examples|tests)/[\w/]+\.\w+", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_pages_that_the_source_names_exist():
    files = [ROOT / "Makefile", *PAGES]
    for folder in SOURCE_FOLDERS:
        files += [file for file in (ROOT / folder).rglob("*") if file.suffix in SOURCE_SUFFIXES]
    mentions = [(file, path) for file in files for path in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())]
    assert any(file.suffix == ".py" for file, _ in mentions)
    assert [(file, path) for file, path in mentions if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL if page.relative_to(ROOT).as_posix() not in readme] == []
