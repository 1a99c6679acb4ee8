import pytest
import xarray as xr

from tests import manual
from xjax._pytree.variables import EMULATION

PAGES = [page for page in manual.PAGES if page != manual.RECIPES and manual.code_of(page).strip()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_each_page_runs_and_its_assertions_hold(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The page on migration changes these for the whole process.
    monkeypatch.setattr(EMULATION, "sorts_variables", False)
    with xr.set_options(**{k: v for k, v in xr.get_options().items() if k == "arithmetic_compat"}):
        manual.run(page)
