"""The Python code blocks of the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# This page needs the heavy libraries, so tests/ecosystem runs it.
RECIPES = ROOT / "docs" / "recipes.md"


def code_of(page):
    """The page with everything but its code blanked, so that line numbers still match."""
    pieces = re.split(r"(?ms)^```python$(.*?)^```$", page.read_text("utf-8"))
    return "".join(x if i % 2 else "\n" * x.count("\n") for i, x in enumerate(pieces))


def run(page):
    exec(compile(code_of(page), str(page), "exec"), {"__name__": "__main__"})
