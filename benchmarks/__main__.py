"""Run each section in a fresh process, and print one Markdown table."""

import argparse
import importlib
import importlib.metadata
import os
import platform
import subprocess
import sys

SECTIONS = {
    "calls": ("calls", "run"),
    "reads": ("reads", "run"),
    "losses": ("losses", "run"),
    "crps": ("losses", "ensembles"),
    "areas": ("losses", "areas"),
    "gradients": ("gradients", "run"),
    "checks": ("checks", "run"),
    "curvefit": ("fitting", "run"),
    "serving": ("serving", "run"),
    "trees": ("calls", "trees"),
    "compile": ("compiling", "run"),
    "variables": ("compiling", "many_variables"),
    "small": ("small", "run"),
    "numpy": ("overhead", "small_operations", False),
    "numpy-dynamic": ("overhead", "small_operations", True),
    "import": ("overhead", "importing"),
    "calls-10x": ("calls", "run", (1000,)),
    "curvilinear": ("calls", "curvilinear"),
    "losses-10x": ("losses", "run", 10),
    "blocks": ("blocks", "run"),
    "devices": ("devices", "run"),
    "coordax": ("peers", "coordax"),
    # It prints a table of its own, so it comes after the rows of the others.
    "operations": ("operations", "report"),
    "xarray-jax": ("peers", "xarray_jax"),
}


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.0f} us" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def run_here(section: str) -> None:
    module, function, *args = SECTIONS[section]
    for row in getattr(importlib.import_module(f"benchmarks.{module}"), function)(*args) or ():
        target = (
            ""
            if row.target is None
            else f"{row.target}x{'' if row.ratio <= row.target else ', missed'}"
        )
        cells = (
            row.measure,
            duration(row.seconds),
            duration(row.baseline),
            f"{row.ratio:.2f}x",
            target,
            row.note,
        )
        print("| " + " | ".join(cells) + " |", flush=True)


def describe_machine() -> None:
    installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    names = (
        "jax",
        "xarray",
        "numpy",
        "pandas",
        "scipy",
        "bottleneck",
        "flox",
        "numbagg",
        "coordax",
        "xarray-jax",
    )
    device = subprocess.check_output(
        [sys.executable, "-c", "import jax; print(jax.devices()[0].device_kind)"], text=True
    )
    print(
        f"Device {device.strip()}; {os.cpu_count()} {platform.machine()} cores; Python "
        f"{platform.python_version()}"
    )
    print(", ".join(f"{name} {installed[name]}" for name in names if name in installed))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all but the last)"
    )
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    if args.here:
        run_here(*args.sections)
        return 0
    describe_machine()
    print(
        "\n| Measure | Time | Baseline | Ratio | Target | Note |\n|---|---|---|---|---|---|",
        flush=True,
    )
    failed = False
    # xarray-jax pins an old JAX and xarray, so it has an environment of its own.
    for section in args.sections or [name for name in SECTIONS if name != "xarray-jax"]:
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks", "--here", section],
            stderr=subprocess.PIPE,
            text=True,
        )
        if done.returncode:
            reason = (done.stderr.strip().splitlines() or ["no message"])[-1]
            print(f"| {section} | | | | | did not run: {reason[:150]} |", flush=True)
            failed |= SECTIONS[section][0] != "peers"
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
