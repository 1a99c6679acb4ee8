"""Stands for somebody else's library, which is written for NumPy."""

import numpy as np
import xarray as xr


def spectrum(field):
    # Not rfft, which JAX 0.6 cannot differentiate in a shard_map.
    waves = np.fft.fft(field.data)[..., : field.shape[-1] // 2 + 1]
    return xr.DataArray(np.abs(waves) ** 2, dims=(*field.dims[:-1], "k"))


def from_values(field):
    return field.copy(data=np.tanh(field.values))


def in_a_kernel(field):
    return xr.apply_ufunc(lambda values: np.tanh(values), field)


def converting(field):
    values = np.asarray(field.data)
    return field.copy(data=values * 2)


def converting_the_labelled(field):
    return field.copy(data=np.asarray(field) * 2)


def converting_in_a_kernel(field):
    return xr.apply_ufunc(lambda values: np.array(values) * 2, field) + field


def by_cell(field):
    result = np.zeros(field.shape)
    for position in np.ndindex(field.shape):
        result[position] = float(field.values[position])
    return field.copy(data=result)


def checking(field):
    if (field.values > 100).any():
        raise ValueError("too large")
    return field
