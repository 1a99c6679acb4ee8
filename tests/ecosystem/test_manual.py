from mypy import api

from tests import manual


def test_the_recipes_run_and_their_assertions_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.run(manual.RECIPES)


def test_mypy_accepts_the_annotated_examples(tmp_path, monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(manual.ROOT))
    monkeypatch.chdir(tmp_path)
    page = tmp_path / "page.py"
    page.write_text(manual.code_of(manual.ROOT / "docs" / "validation.md"), "utf-8")
    example = manual.ROOT / "examples" / "validated_request.py"
    report, errors, status = api.run(
        ["--follow-imports=silent", "--check-untyped-defs", str(page), str(example)]
    )
    assert status == 0, report + errors
