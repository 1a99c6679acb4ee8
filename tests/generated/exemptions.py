"""The cases in which the oracle lets an answer pass that is not NumPy's, and how often it may.

An exemption that is too wide hides faults without a sound. So each is counted whenever it decides a
verdict, and a run fails if one takes more than its share of the steps that were judged.
"""

import collections

# The most steps in a thousand. The comment gives the reason.
SHARES = {
    # The manual lists these.
    "beyond NumPy": 15,  # JAX data has an answer for empty or boolean data that NumPy trips over
    "spoiled in NumPy": 4,  # it drops an imaginary part, or spreads an infinity to other series
    "crossed bounds": 2,  # of clip, beside integers
    "one label": 3,  # SciPy's interp gives NaN along a dim of one cell
    "range of float32": 2,  # a square or a product overflows or vanishes
    "rounded integers": 2,  # those above 2**24 have become floats
    "rounded coefficients": 2,  # in polyval
    # NumPy's own answer is no yardstick in these.
    "padded booleans": 2,  # they become objects, of which xarray's variance is wrong
    "empty percentile": 3,  # NumPy gives the mean, whatever the method
    "cast out of range": 2,  # round(-1) at the end of an integer's range
    "rounded as a whole": 2,  # a fit, a weighted quantile or a derivative, and not cell by cell
    "first of two faults": 12,  # both sides raise, but they meet different faults first
    # There is no derivative to compare with.
    "tie": 2,  # of a quantile or a sort, or the origin for an angle
    "too large for a step": 2,  # integers beside which a finite difference is lost
    "infinite slope": 2,  # such as that of a root at 0, which a later step would have to cancel
}
STEPS = "steps"

applied = collections.Counter()


def exempt(name):
    """Count one use. The result is the verdict on a step that this exemption settles."""
    assert name in SHARES, name
    applied[name] += 1
    return f"exempt: {name}"


def overused(counts, repeats=1):
    """The exemptions that are over their share by more than chance explains.

    If each step is judged `repeats` times, those verdicts are one draw and not several.
    """
    expected = {name: share * counts[STEPS] / repeats / 1000 for name, share in SHARES.items()}
    return {
        name: f"{counts[name]} of {counts[STEPS]} steps, for a share of {SHARES[name]} in 1000"
        for name, most in expected.items()
        if counts[name] / repeats > most + 3 * most**0.5 + 2
    }
