"""The other tests have XLA optimise less, to compile sooner. Users' programs get it all."""

import os
import subprocess
import sys

from tests.conftest import USERS_FLAGS
from tests.manual import ROOT

# Where a change in the order of arithmetic would show: the rounding, the loops, and the guards.
SENSITIVE = [
    "tests/kernels/test_accuracy.py",
    "tests/kernels/test_paths.py::test_a_large_array_gives_numpys_answer",
    "tests/routing/test_gaps.py::test_what_a_reduction_skips_sends_nothing_back",
]


def test_the_most_sensitive_tests_pass_with_xlas_usual_optimisations():
    settings = os.environ | {"XJAX_TESTS_OPTIMISED": "1", "XLA_FLAGS": USERS_FLAGS}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *SENSITIVE]
    done = subprocess.run(command, cwd=ROOT, env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
