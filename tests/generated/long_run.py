"""The long run: `python -m tests.generated.long_run --chains 20000 --seed 1`."""

import argparse
import collections
import concurrent.futures
import functools
import multiprocessing
import random
import sys
import traceback
import warnings

from tests import conftest  # noqa: F401  (it sets XLA's flags, so it comes before JAX's first use)
from tests.generated import exemptions
from tests.generated.chains import TRANSFORMS, Chain
from tests.kernels.paths import PATHS, on_path

# A process keeps all that it has compiled, and the system limits how much code it may map.
CHAINS_IN_A_BATCH = 700


def run_batch(seed, transforms=TRANSFORMS):
    warnings.simplefilter("ignore")
    tally, seen, failures = collections.Counter(), set(), []
    # Kernels have other forms for large arrays and for accelerators. The batches take turns.
    with on_path(list(PATHS)[seed % len(PATHS)]):
        for number in range(CHAINS_IN_A_BATCH):
            # Hypothesis would repeat itself, and draw other chains once the source changes.
            chain = Chain(random.Random(f"{seed} {number}").choice)
            seen.add(repr(chain))
            try:
                # Compiling takes most of the time, so each chain gets one of the transforms.
                for mode in "eager", transforms[number % len(transforms)]:
                    chain.check(mode)
            except Exception:
                failures.append(
                    f"{traceback.format_exc(-4)}{chain}\nnumber {number} in batch {seed}"
                )
            tally.update(chain.tally)
    return tally, exemptions.applied, seen, failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", type=int, default=20000, help="how many different chains")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batches", type=int, nargs="*", help="run only these batches again")
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--transforms", nargs="+", default=TRANSFORMS, choices=TRANSFORMS)
    options = parser.parse_args()
    run = functools.partial(run_batch, transforms=options.transforms)
    total, chains, failed, seed = collections.Counter(), set(), 0, options.seed * 10**6
    exempted = collections.Counter()
    with concurrent.futures.ProcessPoolExecutor(options.jobs, max_tasks_per_child=1) as pool:
        while len(chains) < options.chains:
            batches = -(-(options.chains - len(chains)) // CHAINS_IN_A_BATCH)
            seeds = options.batches or range(seed, seed + batches)
            for tally, applied, seen, failures in pool.map(run, seeds):
                exempted += applied
                total, chains, failed = total + tally, chains | seen, failed + len(failures)
                print(*(f"FAILED\n{each}\n" for each in failures), sep="", end="")
                print(f"{len(chains)} chains, {failed} failed. Steps: {dict(total)}", flush=True)
            seed += batches
            if options.batches:
                break
    print(f"Exemptions: {dict(exempted.most_common())}")
    overused = exemptions.overused(exempted)
    print(*(f"OVERUSED {name}: {use}\n" for name, use in overused.items()), sep="", end="")
    sys.exit(bool(failed or overused))


if __name__ == "__main__":
    main()
