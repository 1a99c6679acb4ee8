import pytest
import xarray as xr

from tests import manual
from tests.samples import run_python
from xjax._boundary.variables import EMULATION

PAGES = [page for page in manual.PAGES if page != manual.RECIPES and manual.code_of(page).strip()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_each_page_runs_and_prints_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The page on migration changes these for the whole process.
    monkeypatch.setattr(EMULATION, "sorts_variables", False)
    with xr.set_options(**{k: v for k, v in xr.get_options().items() if k == "arithmetic_compat"}):
        manual.run(page)
    if "# serve.py" in (text := page.read_text("utf-8")):
        # The server needs nothing of the process that exported its function.
        run_python(text.split("# serve.py")[1].split("```")[0])


@pytest.mark.parametrize(
    ("printed", "agrees"),
    [
        ("loss  0.464 at step 20\n", True),
        ("loss 0.466 at step 20", False),
        ("loss 0.463 at step 21", False),
        ("gain 0.463 at step 20", False),
        ("", False),
    ],
)
def test_output_may_differ_only_in_spacing_and_a_last_digit(printed, agrees):
    assert manual.is_shown(printed, "loss 0.463 ... step 20") == agrees
