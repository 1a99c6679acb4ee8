"""Objects that must come back exactly. `stored()` is what the committed fixtures hold."""

import datetime

import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

EDGES = [0.0, -0.0, 0.1, np.nan, np.inf, -np.inf]

ARRAYS = {
    **{name: jnp.asarray(EDGES, name) for name in ("bfloat16", "float16", "float32")},
    "float8": jnp.asarray([0.5, np.nan], "float8_e4m3fn"),
    "float64": np.array([*EDGES, 5e-324, 1.7976931348623157e308]),
    "complex64": jnp.array([[1 + 0.1j, complex(np.nan, np.inf)]], "complex64"),
    "complex_scalar": np.array(0.1 - 2j),
    "bool": jnp.array([True, False]),
    "int8": jnp.array([[-128, 127]], "int8"),
    "int64": np.array([-(2**63), 2**63 - 1]),
    "uint64": np.array([2**64 - 1], "uint64"),
    "scalar": jnp.float32(3),
    "nan_scalar": jnp.float32(np.nan),
    "empty": jnp.zeros((2, 0, 3)),
    "dates": np.array(["2020-01-01T00:00:00.000000001", "NaT"], "M8[ns]"),
    "durations": np.array([1, "NaT"], "m8[ns]"),
    "text": np.array(["NaN", "", '\N{SNOWMAN}\\"]']),
    "bytes": np.array([b"\xff", b"ab"]),
    "transposed": np.arange(6.0).reshape(2, 3).T,
}

ATTRS = {
    "text": "NaN",
    "html": '</script> "\\ [[[',
    "numbers": [1, 1.0, True, None, float("inf"), 2**70, 1j],
    "numpy": (np.float32(0.1), np.int8(3), np.arange(3.0), np.datetime64("2020", "D")),
    "$array": {"$tuple": [1], 2: b"\x00"},
    "when": [
        datetime.datetime(2020, 1, 2, 3),
        datetime.date(2020, 1, 2),
        datetime.timedelta(1, 2, 3),
    ],
    "pandas": [pd.Timestamp("2020", tz="Europe/Paris").as_unit("us"), pd.Timedelta(5, "ns")],
}


def hours(tz=None):
    return pd.date_range("2020-03-29", periods=3, freq="h", tz=tz, unit="ns")


LABELS = {
    "floats": lambda: [0.1, np.nan, 0.3],
    "text": lambda: ["a", "2020-01-01T00:00:00", ""],
    "objects": lambda: np.array(["a", "b", "c"], object),
    "dates": hours,
    "zoned": lambda: hours("Europe/Paris"),
    "offset": lambda: hours(datetime.timezone(datetime.timedelta(hours=5, minutes=30))),
    "durations": lambda: hours() - hours()[0],
    "cftime": lambda: xr.date_range("2020-02-29", periods=3, calendar="360_day", use_cftime=True),
    "intervals": lambda: pd.interval_range(0, 3),
    "categories": lambda: pd.CategoricalIndex(list("bab"), ["b", "a"], ordered=True),
    "periods": lambda: pd.period_range("2020-01", periods=3, freq="M"),
}


def stored():
    values = jnp.asarray(EDGES).reshape(2, 3)
    dataset = xr.Dataset(
        {
            "z": (("y", "x"), values.astype("bfloat16"), {"units": "K"}),
            "a": (("y", "x"), values + 1j),
            "wide": ("y", [0.1, 2.0**60]),
            "flag": ((), jnp.array(True)),
            "nothing": ("empty", jnp.zeros(0, "int32")),
            "name": ("y", ["caf\N{LATIN SMALL LETTER E WITH ACUTE}", ""]),
        },
        {
            "y": ["b", "a"],
            "x": [3, 1, 2],
            "time": hours(),
            "zoned": hours("Europe/Paris"),
            "model": LABELS["cftime"](),
        },
        ATTRS,
    )
    return dataset.stack(cell=["y", "x"]).assign_coords(height=("time", jnp.arange(3.0)))
