import pytest

from tests import manual

PAGES = [page for page in manual.PAGES if page != manual.RECIPES and manual.code_of(page).strip()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_each_page_runs_and_its_assertions_hold(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.run(page)
