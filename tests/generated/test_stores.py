"""Drawn objects and encodings in a Zarr store, beside xarray's own writer; and in a checkpoint."""

import random

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.generated import objects
from tests.samples import needs

SEEDS = [*range(12), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(12, 400))]
ENCODINGS = [
    {},
    {},
    {"chunks": 2},
    {"dtype": "float32", "_FillValue": -999},
    {"dtype": "int16", "scale_factor": 0.01, "add_offset": 3, "_FillValue": -32768},
    {"dtype": "int32", "_FillValue": -1},
    {"compressors": None},
]
MESH = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("p",))


def draw(rng):
    """A Dataset on JAX, perhaps cut over a mesh; and its first dim."""
    description = objects.draw_description(rng.choice)
    obj, dim = objects.make(**description), description["dims"][0]
    obj = obj if isinstance(obj, xr.Dataset) else obj.to_dataset()
    is_cut = obj.sizes[dim] % 2 == 0 and rng.random() < 0.5
    return xjax.shard(obj, MESH, {dim: "p"}) if is_cut else xjax.to_jax(obj), dim


def written(write, store):
    """What a store holds after a write, or the error."""
    try:
        write(store)
    except Exception as error:
        return error
    return xr.open_zarr(store, chunks=None).load()


def is_close(found, given, encoding):
    step = encoding.get("scale_factor", "int" in encoding.get("dtype", "")) * 1.01
    is_marked = given.values == encoding.get("_FillValue", np.nan)
    return (np.isclose(found, given, 1e-6, step, equal_nan=True) | is_marked).all()


@needs("zarr")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_store_holds_what_xarrays_own_does_or_the_write_is_refused(seed):
    from zarr.storage import MemoryStore

    rng = random.Random(seed)
    (data, dim), encoding = draw(rng), dict(rng.choice(ENCODINGS))
    if "chunks" in encoding:
        encoding["chunks"] = (2,) * data.v.ndim
    options = {"encoding": {"v": encoding}, "zarr_format": rng.choice([2, 3])}
    host = xjax.to_numpy(data)
    want = written(lambda store: host.to_zarr(store, **options), MemoryStore())
    got = written(lambda store: xjax.io.to_zarr(data, store, **options), MemoryStore())
    if isinstance(want, Exception):
        assert isinstance(got, Exception), want
        return
    if not is_close(want.v, host.v, encoding):
        assert isinstance(got, xjax.errors.XjaxError) and "cannot hold" in str(got)
        return
    assert not isinstance(got, Exception), got
    xr.testing.assert_identical(got, want)

    seam, store = rng.randrange(data.sizes[dim] + 1), MemoryStore()
    first, rest = data.isel({dim: slice(seam)}), data.isel({dim: slice(seam, None)})
    before = written(lambda store: xjax.io.to_zarr(first, store, **options), store)
    after = written(lambda store: xjax.io.to_zarr(rest, store, append_dim=dim), store)
    if isinstance(after, xjax.errors.XjaxError):
        xr.testing.assert_identical(xr.open_zarr(store, chunks=None).load(), before)
        # Only these can stand in the way, since the whole has fitted this encoding.
        is_odd = not seam or "dtype" in encoding or not host.get_index(dim).is_unique
        assert is_odd or host[dim].dtype.kind == "U", after
    else:
        assert not isinstance(after, Exception), after
        xr.testing.assert_identical(after, want)


@needs("orbax")
@pytest.mark.parametrize("seed", SEEDS[:6] + SEEDS[12:200])
def test_a_checkpoint_gives_an_object_back_in_any_order_and_dtype_that_holds_it(seed, tmp_path):
    rng = random.Random(seed)
    data, dim = draw(rng)
    if not data.v.size:
        with pytest.raises(ValueError, match="zero size"):
            xjax.orbax.save(tmp_path / "c", data)
        return
    xjax.orbax.save(tmp_path / "c", data)
    host = xjax.to_numpy(data)
    xr.testing.assert_identical(xjax.to_numpy(xjax.orbax.restore(tmp_path / "c")), host)

    dtype = jax.numpy.dtype(rng.choice([data.v.dtype.name, *objects.DTYPES]))
    can_turn = dim in host.indexes and host.indexes[dim].is_unique
    order = {dim: slice(None, None, rng.choice([1, -1]) if can_turn else 1)}
    given = host.isel(order).transpose()
    values = given.v.values
    like = given.assign(v=given.v.copy(data=jax.numpy.zeros(values.shape, dtype)))
    wide = np.dtype("float32") if dtype == jax.numpy.bfloat16 else dtype
    fits = np.can_cast(values.dtype, wide, "same_kind")
    if fits:
        with np.errstate(all="ignore"):
            cast = values.astype(dtype).astype(complex)
        is_kept = (
            cast == values
            if values.dtype.kind in "iu"
            else np.isfinite(cast) == np.isfinite(values)
        )
        fits = is_kept.all()
    if not fits:
        with pytest.raises(xjax.errors.XjaxError, match=r"does not fit|cannot hold"):
            xjax.orbax.restore(tmp_path / "c", like)
        return
    restored = xjax.orbax.restore(tmp_path / "c", like)
    assert jax.tree.structure(restored) == jax.tree.structure(like) and restored.v.dtype == dtype
    np.testing.assert_array_equal(np.asarray(restored.v.data).astype(complex), cast)
