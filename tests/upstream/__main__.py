"""Run xarray's own tests, and repeat their calls on JAX data: `python -m tests.upstream`."""

import argparse
import collections
import concurrent.futures
import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MODULES = """
    dataset dataarray groupby variable rolling computation interp missing weighted coarsen concat
    merge combine ufuncs duck_array_ops
""".split()
FAULTS = ("raw error", "differs")


def verdicts_of(module, repeats, selection):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "verdicts")
        file.touch()
        # An empty configuration, so that this project's own options do not apply.
        Path(folder, "pytest.ini").write_text("[pytest]")
        environment = os.environ | {
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "XJAX_REPEATS": str(repeats),
            "XJAX_VERDICTS": str(file),
            "XLA_FLAGS": "--xla_backend_optimization_level=0",
        }
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            "tests.upstream.recording",
            "-k",
            selection,
        ]
        command += ["-q", "--tb=no", "-W", "ignore", "--pyargs", f"xarray.tests.test_{module}"]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        # Some tests fail for want of a package, or since their own functions have run again.
        if done.returncode not in (0, 1, 5):
            raise RuntimeError(f"xarray's test_{module} did not run:\n{done.stdout}{done.stderr}")
        return list(map(json.loads, file.read_text().splitlines()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES)
    parser.add_argument("--repeats", type=int, default=8, help="the most calls of one line")
    parser.add_argument("-k", default="", help="choose tests, as with pytest")
    options = parser.parse_args()
    tally, run = (
        collections.Counter(),
        functools.partial(verdicts_of, repeats=options.repeats, selection=options.k),
    )
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        for verdicts in pool.map(run, options.modules):
            for verdict, place, detail in verdicts:
                tally[verdict] += 1
                if verdict in FAULTS:
                    print(f"{verdict.upper()} {place}\n{detail[:1500]}\n", flush=True)
    print(f"{tally.total() // 2} calls, each eagerly and under jit: {dict(tally)}")
    sys.exit(not tally["agrees"] or any(tally[each] for each in FAULTS))


if __name__ == "__main__":
    main()
