"""Match face descriptors against a gallery in which identities have different numbers of samples.

    python examples/face_matching.py

The descriptors are synthetic. The jitted version is checked and timed against a SciPy loop.
"""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import xarray as xr
from scipy.spatial.distance import cosine

import xjax


def make_data(
    identities: int = 100, faces: int = 50, features: int = 128
) -> tuple[xr.DataArray, xr.DataArray]:
    """Faces to identify, and a gallery whose coord `identity` names each sample."""
    rng = np.random.default_rng(0)
    names = np.array([f"id-{i:03}" for i in range(identities)])
    centres = rng.normal(size=(identities, features))

    def noisy(owners: np.ndarray, dim: str, coord: str) -> xr.DataArray:
        values = centres[owners] + rng.normal(size=(len(owners), features))
        return xr.DataArray(
            values.astype("float32"), {coord: (dim, names[owners])}, (dim, "feature")
        )

    samples = np.repeat(np.arange(identities), rng.integers(1, 20, identities))
    return noisy(rng.integers(identities, size=faces), "face", "truth"), noisy(
        samples, "sample", "identity"
    )


@xjax.jit
def match(faces: xr.DataArray, gallery: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """Each face's distance to each identity, and the position of the nearest."""

    def unit(vectors: xr.DataArray) -> xr.DataArray:
        return vectors / np.sqrt((vectors**2).sum("feature"))

    half_cosine = (1 - xr.dot(unit(faces), unit(gallery), dim="feature")) / 2
    distance = half_cosine.groupby("identity").min()
    return distance, distance.argmin("identity")


def match_by_loop(faces: xr.DataArray, gallery: xr.DataArray) -> np.ndarray:
    samples = [group.values for _, group in gallery.groupby("identity")]
    return np.array(
        [[min(cosine(face, x) / 2 for x in own) for own in samples] for face in faces.values]
    )


def timed(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    result = jax.block_until_ready(function(*args))
    return result, time.perf_counter() - start


def main() -> None:
    faces, gallery = make_data()
    on_device = xjax.to_jax((faces, gallery))
    _, first = timed(match, *on_device)
    (distance, nearest), compiled = min(
        (timed(match, *on_device) for _ in range(10)), key=lambda x: x[1]
    )
    expected, loop = timed(match_by_loop, faces, gallery)
    np.testing.assert_allclose(distance.transpose("face", "identity"), expected, atol=1e-5)

    best = distance.identity[nearest]  # JAX cannot hold text, so names are looked up outside jit
    print(
        f"{int((best == faces.truth).sum())} of {faces.sizes['face']} faces matched; the first "
        f"is {best[0].item()}."
    )
    print(
        f"The distances equal SciPy's. Loop: {loop * 1e3:.0f} ms. xjax: {compiled * 1e3:.2f} "
        f"ms, after {first:.1f} s to compile."
    )


if __name__ == "__main__":
    main()
