"""The Python code blocks of the manual."""

import functools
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


def table_rows(page, heading=""):
    """The cells of each table row that starts with code, from `heading` to the next of its rank."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = (line.strip().split("|")[1:-1] for line in text.splitlines() if line.startswith("| `"))
    return [[cell.strip() for cell in row] for row in rows]


@functools.cache
def listed_refusals():
    """The words by which the manual knows each of xjax's refusals."""
    return [row[0].strip("`") for row in table_rows("differences.md", "Refusals")]
