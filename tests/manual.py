"""The code blocks of the manual, and their output: `python -m tests.manual PAGE` rewrites that.

A page's `python` blocks run in order, in one namespace. What a block prints must be in the `output`
block after it. There a number may be off in its last digit, and `...` stands for any text.
"""

import contextlib
import functools
import io
import re
import shutil
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# This page needs the heavy libraries, so tests/ecosystem runs it.
RECIPES = ROOT / "docs" / "recipes.md"

_BLOCK = re.compile(r"(?ms)^```python\n(.*?)^```\n(?:\n```output\n(.*?)^```\n)?")
_DECIMAL = re.compile(r"-?\d+\.\d+")


def code_of(page):
    """The page with everything but its code blanked, so that line numbers still match."""
    pieces = re.split(r"(?ms)^```python$(.*?)^```$", page.read_text("utf-8"))
    return "".join(x if i % 2 else "\n" * x.count("\n") for i, x in enumerate(pieces))


def is_shown(printed, shown):
    """Whether a block's output is that on the page, but for spacing and rounding."""
    numbers, words = _DECIMAL.findall(shown), _DECIMAL.sub("\0", " ".join(shown.split()))
    pattern = re.escape(words).replace("\0", f"({_DECIMAL.pattern})").replace(r"\.\.\.", ".*?")
    found = re.fullmatch(pattern, " ".join(printed.split()))
    return bool(found) and all(
        abs(float(got) - float(want)) < 1.5 * 10 ** -max(len(want.partition(".")[2]), 2)
        for got, want in zip(found.groups(), numbers, strict=True)
    )


def outputs(page):
    """Run the page. Each block comes with what it has printed."""
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in _BLOCK.finditer(text):
        code = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, str(page), "exec"), names)
        yield block, "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())


def run(page):
    for block, printed in outputs(page):
        assert is_shown(printed, block[2] or ""), f"{page.name}:\n{block[0]}\nprints\n{printed}"


def rewrite(page):
    """Put on the page the output that has changed, and beside it the pictures that it draws."""
    text = page.read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for block, printed in reversed(list(outputs(page))):
            if not is_shown(printed, block[2] or ""):
                shown = f"\n```output\n{printed}```\n" if printed else ""
                text = f"{text[: block.end(1)]}```\n{shown}{text[block.end() :]}"
        for picture in Path().glob("*.png"):
            shutil.copy(picture, page.parent)
    page.write_text(text, "utf-8")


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


if __name__ == "__main__":
    import tests.conftest  # noqa: F401  (for its eight devices)

    for name in sys.argv[1:]:
        rewrite(Path(name).resolve())
