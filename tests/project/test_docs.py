import re
from pathlib import Path

import pytest

from rkagent_server.settings import load_settings
from scripts.settings_reference import PAGE, page_with_current_table

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def test_the_settings_reference_is_current():
    assert PAGE.read_text() == page_with_current_table(), "run make docs"


def test_the_example_configuration_loads(tmp_path):
    (tmp_path / "example").write_text(re.search(r"```toml\n(.*?)```", PAGE.read_text(), re.S)[1])
    assert load_settings(["--config", str(tmp_path / "example")]).cool_above == 85


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


def unlisted(readme, pattern):
    text = (ROOT / readme).read_text()
    paths = [page.relative_to(ROOT) for page in ROOT.glob(pattern)]
    return [path for path in paths if f"]({path})" not in text]


def test_the_readme_lists_every_page():
    assert unlisted("README.md", "docs/**/*.md") == []


def test_the_chinese_readme_lists_every_how_to():
    assert unlisted("README.zh-CN.md", "docs/how-to/*.md") == []
