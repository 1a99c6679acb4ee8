"""The checks, and the one definition of the compatibility matrix. `nox --list` shows them."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import nox

nox.options.default_venv_backend = "uv"
nox.options.error_on_missing_interpreters = True
nox.options.sessions = ["lint", "matrix", "upstream", "ecosystem", "package", "docs"]

ORBAX, OLD_ORBAX = ["orbax-checkpoint", "optax"], "orbax-checkpoint==0.11.20"
DASK, OLD_DASK = ["dask", "distributed"], "dask[array]==2025.1.0"
OLD_HAIKU = ["jax==0.4.38", "pandas<2.3", "dm-haiku==0.0.13"]
# xarray's accelerators vary from cell to cell, since results must not depend on them.
# A cell is named for the whole release, since nox takes 2025.1 and 2025.10 as one number.
MATRIX = {
    "2023.12.0": ("3.11", ["xarray==2023.12.0", "numpy<2", *OLD_HAIKU, "bottleneck", OLD_DASK]),
    "2024.7.0": ("3.11", ["xarray==2024.7.0", "numpy<2.2", *OLD_HAIKU, "bottleneck"]),
    "2025.1.2": (
        "3.11",
        ["xarray==2025.1.2", "jax==0.6.2", "pandas<3", "bottleneck", "flax==0.11.2", OLD_ORBAX],
    ),
    "2025.10.1": ("3.11", ["xarray==2025.10.1", "jax==0.8.0", "pandas<3"]),
    "2026.2.0": ("3.11", ["xarray==2026.2.0", "jax==0.9.0", "bottleneck", "flax"]),
    "newest": (
        "3.13",
        ["xarray", "jax", "bottleneck", "numbagg", "flox", "pint", "zarr", *DASK, *ORBAX],
    ),
}
OLDEST = "2023.12.0"
LATER = list(MATRIX)[1:]
QUICK = "not thorough and not long"
# What depends most on the versions: the table, the pytrees, and each operation under jit and grad.
VERSION_DEPENDENT = [
    "tests/routing/test_table.py",
    "tests/routing/test_expressions.py",
    "tests/boundary",
]
NEWEST_PYTHON = MATRIX["newest"][0]
PYTEST = ["pytest", "pytest-xdist", "hypothesis"]
# The doctests of these need a library that some cells lack.
NEED_LIBRARIES = [
    *(f"xjax/{x}" for x in "nnx.py orbax.py dask.py _dask _transforms/nnx_optimizer.py".split()),
    "xjax/_zarr",
]
# These do not depend on the versions of xarray and JAX, or take long; the main test run has them.
NOT_IN_MATRIX = [
    f"--ignore={path}"
    for path in ("tests/test_examples.py", "tests/test_manual.py", *NEED_LIBRARIES)
] + ["--deselect=xjax/io.py::xjax.io.to_zarr"]
OPTIMISED = {"XJAX_TESTS_OPTIMISED": "1"}
# What constraints.txt must avoid. In xarray 2026.9.0, `coarsen(...).std(skipna=False)` raises.
BROKEN_RELEASES = ["xarray!=2026.9.0"]
UPSTREAM = ["variable", "dataarray", "dataset", "groupby", "rolling", "weighted"]


def install(session: nox.Session, *packages: str) -> None:
    session.install("--compile-bytecode", "--upgrade", "--reinstall-package", "xjax", *packages)


@nox.session(python=NEWEST_PYTHON)
def lint(session: nox.Session) -> None:
    """ruff on all code, and mypy on the source."""
    install(session, ".", "ruff", "mypy")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy", "xjax")


@nox.session(python=False)
def constraints(session: nox.Session) -> None:
    """Pin the newest releases in constraints.txt, which the README's commands install."""
    command = ["uv", "pip", "compile", "pyproject.toml", "--extra=test", "--constraints=-"]
    command += ["--universal", "--python-version=3.11", "--upgrade", "--no-annotate", "--quiet"]
    command += ["--custom-compile-command=nox -s constraints", "--output-file=constraints.txt"]
    subprocess.run(command, input="\n".join(BROKEN_RELEASES), text=True, check=True)


def install_cell(session: nox.Session, cell: str) -> None:
    packages = ["netCDF4", "cftime", "iris-sample-data", "matplotlib", "jsonschema"]
    install(session, ".[export,haiku,pydantic,protobuf]", *MATRIX[cell][1], *PYTEST, *packages)


def run_tests(
    session: nox.Session,
    marks: str,
    third: int | str = "all",
    paths: Sequence[str] = (),
    env: dict[str, str] | None = None,
) -> None:
    arguments = ["-q", "-n", "auto", *NOT_IN_MATRIX, "-m", marks, f"--third={third}"]
    session.run("pytest", *arguments, *(session.posargs or paths), env=env)


@nox.session
@nox.parametrize("python,cell", [nox.param(MATRIX[x][0], x, id=x) for x in MATRIX])
def matrix(session: nox.Session, cell: str) -> None:
    """The suite on the oldest versions, and a part of it on the others.

    The README's command has the first third of each sampled test, and these have the other two.
    """
    install_cell(session, cell)
    if cell == OLDEST:
        run_tests(session, QUICK, 2)
    else:
        run_tests(session, QUICK, LATER.index(cell) % 3 + 1, VERSION_DEPENDENT, OPTIMISED)
    if cell == "newest":
        run_tests(session, f"sampled and {QUICK}", 3)


@nox.session
@nox.parametrize("python,cell", [nox.param(MATRIX[x][0], x, id=x) for x in LATER])
def full_matrix(session: nox.Session, cell: str) -> None:
    """The suite with all its cases, on the versions after the oldest."""
    install_cell(session, cell)
    run_tests(session, "not long" if cell == "newest" else QUICK)


@nox.session(python=NEWEST_PYTHON)
def long(session: nox.Session) -> None:
    """The tests that take too long for CI; then `long_on_oldest`."""
    install(session, ".[test]")
    session.run("pytest", "-q", "-n", "auto", "-m", "long", "--third=all", *session.posargs)
    session.notify("long_on_oldest")


@nox.session(python=MATRIX[OLDEST][0])
def long_on_oldest(session: nox.Session) -> None:
    """The tests that the matrix leaves out, on the oldest versions."""
    install_cell(session, OLDEST)
    run_tests(session, "sampled or thorough or long")


@nox.session(python=NEWEST_PYTHON)
def fuzz(session: nox.Session) -> None:
    """Many generated chains of operations, against xarray on NumPy."""
    install(session, ".", "pytest", "hypothesis", "scipy", "cftime", "bottleneck", "numbagg")
    session.install("dask[array]")
    session.run("python", "-m", "tests.generated.long_run", *session.posargs)


def outcomes(report: Path) -> dict[str, str]:
    cases = ElementTree.parse(report).iter("testcase")
    return {f"{x.get('classname')}::{x.get('name')}": "".join(y.tag for y in x) for x in cases}


@nox.session(python=NEWEST_PYTHON)
def upstream(session: nox.Session) -> None:
    """xarray's own tests give the same results with xjax, and its JAX tests all pass."""
    install(session, ".", "pytest", "pytest-asyncio", "pytz", "scipy", "bottleneck", "cftime")
    folder = Path(session.create_tmp()).resolve()
    pytest = [shutil.which("python", path=session.bin), "-m", "pytest", "-q", "--tb=no", "-rN"]
    # An empty configuration, so that this project's own options do not apply.
    (folder / "pytest.ini").write_text("[pytest]")
    pytest += ["-W", "ignore", "-p", "no:cacheprovider", "--pyargs"]
    shutil.copy("tests/upstream/with_xjax.py", folder)
    modules = [f"xarray.tests.test_{name}" for name in UPSTREAM]
    reports = {folder / "without.xml": [], folder / "with.xml": ["-p", "with_xjax"]}
    runs = [
        subprocess.Popen(
            [*pytest, *modules, *plugin, f"--junitxml={report}"],
            cwd=folder,
            stdout=subprocess.DEVNULL,
        )
        for report, plugin in reports.items()
    ]
    for run in runs:
        run.wait()
    without, with_xjax = map(outcomes, reports)
    changed = [name for name in without | with_xjax if without.get(name) != with_xjax.get(name)]
    passed = sum(outcome == "" for outcome in with_xjax.values())
    if changed or passed < len(without) / 2:
        session.error(f"{passed} of {len(without)} pass, and these differ: {changed[:20]}")
    session.log(f"All {len(without)} of xarray's tests give the same result; {passed} pass.")

    shutil.copy("tests/upstream/jax_arrays.py", folder)
    with session.chdir(folder):
        # These four leave out the required dim, so they fail on every kind of array.
        chosen = "jax and not (test_ffill or test_bfill or test_interpolate_na or test_rank)"
        wrapping = ["xarray.tests.test_duck_array_wrapping", "-k", chosen, "--runxfail"]
        session.run(*pytest, *wrapping, "-p", "jax_arrays", "--tb=short")


@nox.session(python=NEWEST_PYTHON)
def upstream_calls(session: nox.Session) -> None:
    """The calls that xarray's own tests make give the same on JAX data, or a listed difference."""
    install(
        session, ".", "pytest", "pytest-asyncio", "pytz", "scipy", "bottleneck", "cftime", "numbagg"
    )
    session.run("python", "-m", "tests.upstream", *session.posargs)


@nox.session(python=NEWEST_PYTHON)
def ecosystem(session: nox.Session) -> None:
    """The heavy libraries that xjax works with, and the manual's recipes for them."""
    libraries = ["optax", "equinox", "diffrax", "numpyro"]
    peers = ["docarray", "grpcio-tools", "mypy", "unxt"]
    install(session, ".[export,haiku,nnx,orbax,pydantic,protobuf]", *PYTEST, *libraries, *peers)
    session.run("pytest", "-q", "-n", "auto", "tests/ecosystem", *session.posargs)


@nox.session(python=NEWEST_PYTHON)
def libraries(session: nox.Session) -> None:
    """Other libraries' functions fare under jit and grad as docs/libraries.md says."""
    scoring = ["scores", "xskillscore", "xarray-einstats", "einops", "xrft"]
    climate = ["xgcm", "xarray-regrid", "flox", "cf_xarray", "metpy", "xclim"]
    install(session, ".", *PYTEST, *scoring, *climate)
    arguments = ["-q", "-n", "auto", "tests/libraries", *session.posargs]
    session.run("pytest", *arguments, env={"SCIPY_ARRAY_API": "1"})


@nox.session(python="3.11")
def package(session: nox.Session) -> None:
    """Install the wheel and run the forecast outside the checkout; then install from a git URL."""
    root, folder = Path.cwd(), Path(session.create_tmp()).resolve()
    session.run("uv", "build", "--wheel", "--out-dir", str(folder), external=True)
    shutil.copy("examples/forecast.py", folder)
    wheel = max(folder.glob("*.whl")).as_uri()
    for source in (wheel, f"git+{root.as_uri()}"):
        install(session, f"xjax[examples,protobuf] @ {source}")
        with session.chdir(folder):
            if source == wheel:
                session.run("python", "forecast.py", *(session.posargs or ["--steps", "5"]))
            session.run("python", "-c", "import numpy, xjax; xjax.io.to_protobuf(numpy.ones(1))")


@nox.session(python=NEWEST_PYTHON)
def docs(session: nox.Session) -> None:
    """Build the manual into site/."""
    install(session, "mkdocs<2", "mkdocs-material", "mkdocstrings[python]")
    session.run("mkdocs", "build", "--strict")


@nox.session(python=NEWEST_PYTHON)
def benchmarks(session: nox.Session) -> None:
    """Print the tables of docs/performance.md, and draw its chart."""
    install(session, ".", "bottleneck", "cftime", "coordax", "flox", "matplotlib", "numbagg")
    session.install("dask", "zarr")
    session.run("python", "-m", "benchmarks", *session.posargs)
    if not session.posargs:
        session.notify("benchmark_xarray_jax")


@nox.session(python=NEWEST_PYTHON)
def benchmark_xarray_jax(session: nox.Session) -> None:
    """The xarray-jax package, on the old JAX and xarray that it pins."""
    install(session, "xarray-jax")
    session.run("python", "-m", "benchmarks", "xarray-jax")
