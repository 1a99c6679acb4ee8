# ruff: noqa: E501
"""xarray expressions of `samples.weather()`. NumPy-backed xarray gives the right answer to each."""

import numpy as np
import pandas as pd
import scipy.special
import xarray as xr


def area(d):
    return np.cos(np.deg2rad(d.lat))


def along(dim, values):
    return xr.DataArray(values, dims=dim)


def put(obj, key, value, *, loc=False):
    obj = obj.copy(deep=True)
    (obj.loc if loc else obj)[key] = value
    return obj


def updated(left, right):
    left = left.copy(deep=True)
    left *= right
    left -= 1
    return left


def one(d):
    """A scalar in (1, 2) that is traced under jit."""
    return d.height.isel(lat=0, lon=0, drop=True)


def peak(d):
    """A position along lon that is traced under jit."""
    return d.height.isel(lat=0, drop=True).argmax("lon")


def regions(d):
    return d.assign_coords(region=(("lat", "lon"), np.arange(24).reshape(4, 6) % 5))


def with_bounds(d):
    edges = np.stack([d.time.values, d.time.values + np.timedelta64(1, "D")], -1)
    return d.assign(time_bnds=(("time", "nv"), edges), day=("time", np.arange(10.0)))


def noleap(d):
    return d.assign_coords(
        time=xr.date_range("2021-02-10", periods=10, freq="7D", calendar="noleap", use_cftime=True)
    )


def whole(d):
    return (d.temp * 3).astype("int32")


# fmt: off
# One of each kind. These run in every cell of the compatibility matrix.
EVERYDAY = {
    "mean": lambda d: d.temp.mean(["lat", "lon"]),
    "mean_keeping_nan": lambda d: d.sst.mean(["level", "lon"], skipna=False),
    "mean_of_no_dims": lambda d: d.temp.mean([], skipna=False),
    "mean_of_dataset": lambda d: d.mean("time", keep_attrs=True),
    "mean_keepdims": lambda d: d.sst.mean("time", keepdims=True),
    "sum_min_count": lambda d: d.sst.sum("level", min_count=3),
    "prod": lambda d: d.sst.prod("level"),
    "std": lambda d: d.sst.std("level"),
    "var_ddof": lambda d: d.sst.var("level", ddof=1),
    "min": lambda d: d.sst.min("time"),
    "max": lambda d: d.temp.max(["lat", "lon"]),
    "median": lambda d: d.sst.median("time"),
    "count": lambda d: d.sst.count("time"),
    "any": lambda d: (d.temp > 1).any("time"),
    "quantiles": lambda d: d.sst.quantile([0.1, 0.9], "time"),
    "argmin": lambda d: d.temp.argmin("lon"),
    "argmax_nan": lambda d: d.sst.isel(lat=0).argmax("time"),
    "idxmax": lambda d: d.sst.idxmax("lat"),
    "cumsum": lambda d: d.sst.cumsum("time"),
    "cumprod": lambda d: d.temp.cumprod("level"),
    "rank": lambda d: d.sst.rank("time"),
    "reduce_numpy": lambda d: d.temp.reduce(np.sum, "time"),
    "broadcast": lambda d: d.temp * d.height + 1,
    "numpy_on_left": lambda d: area(d) * d.temp * area(d),
    "numpy_scalar_on_left": lambda d: np.float64(2) * d.temp,
    "raw_on_left": lambda d: d.wind.data * d.temp,
    "dataset_arithmetic": lambda d: (d[["wind", "temp"]] - d[["wind", "temp"]].mean("time")) ** 2,
    "in_place": lambda d: updated(d.temp, d.wind),
    "unary": lambda d: -abs(d.temp),
    "ufunc": lambda d: np.sqrt(d.temp**2 + d.wind**2),
    "ufunc_of_dataset": lambda d: np.exp(d[["temp", "wind"]]),
    "ufunc_of_two": lambda d: np.maximum(np.arctan2(d.temp, d.wind), 0),
    "isnan": lambda d: np.isnan(d.sst) & d.sst.isnull(),
    "clip": lambda d: d.temp.clip(-1, 1),
    "round_and_isin": lambda d: d.temp.round().isin([0.0, 1.0]),
    "astype": lambda d: d.temp.astype("float32"),
    "where": lambda d: d.temp.where(d.wind > 0),
    "where_coord": lambda d: d.temp.where(d.lon > 100, 0).where(d.lat > 0, drop=True),
    "xr_where": lambda d: xr.where(d.temp > 0, d.wind, -1.0),
    "full_like": lambda d: xr.zeros_like(d.temp) + xr.full_like(d.temp, 3.0) * d.wind,
    "fillna": lambda d: d.sst.fillna(d.temp),
    "combine_first": lambda d: d.sst[2:].combine_first(d.temp[:8]),
    "ffill": lambda d: d.sst.ffill("time"),
    "bfill_limit": lambda d: d.sst.bfill("time", limit=1),
    "interpolate_na": lambda d: d.sst.interpolate_na("lon"),
    "isel": lambda d: d.temp.isel(time=0, lon=slice(1, None, 2)),
    "isel_lists": lambda d: d.temp.isel(time=[0, 3], lon=[5, 1, 1]),
    "scalar_slice_list": lambda d: d.temp[2, :, [0, 3, 1]],
    "isel_points": lambda d: d.temp.isel(lat=along("p", [0, 2]), lon=along("p", [1, 5])),
    "isel_mask": lambda d: d.temp.isel(lat=d.lat > 0),
    "isel_traced": lambda d: d.wind.isel(lon=d.temp.argmax("lon")),
    "sel": lambda d: d.sel(level=500, lat=slice(40, -40), time="2021-03"),
    "sel_nearest": lambda d: d.temp.sel(lat=[28.0, -3.0], method="nearest"),
    "drop_sel_and_sortby": lambda d: d.temp.drop_sel(level=200).sortby("lat"),
    "reindex": lambda d: d.temp.reindex(level=[500, 700, 850]),
    "align_inner": lambda d: d.temp.isel(lon=slice(0, 4)) - d.wind.isel(lon=slice(2, 6)),
    "align_outer": lambda d: xr.align(d.temp[:4], d.wind[2:6], join="outer"),
    "setitem": lambda d: put(d.temp, {"lat": 0}, 0.0),
    "setitem_loc": lambda d: put(d.temp, {"level": 500}, d.wind.sel(level=500), loc=True),
    "transpose": lambda d: d.transpose("lon", ...),
    "expand_and_squeeze": lambda d: d.temp.isel(level=[0]).expand_dims(member=[0, 1]).squeeze(),
    "broadcast_like": lambda d: d.height.broadcast_like(d.temp),
    "stack": lambda d: d.temp.stack(cell=["lat", "lon"]),
    "unstack": lambda d: d.temp.stack(cell=["lat", "lon"]).unstack("cell"),
    "unstack_ragged": lambda d: d.temp.stack(cell=["lat", "lon"])[..., 3:].unstack("cell"),
    "concat": lambda d: xr.concat([d.temp[:2], d.temp[5:]], "time"),
    "concat_new_dim": lambda d: xr.concat([d.temp, d.wind], "component"),
    "merge": lambda d: xr.merge([d.temp, d.height]),
    "to_dataarray": lambda d: d[["temp", "height"]].to_dataarray(),
    "to_dataset": lambda d: d.temp.assign_coords(level=["a", "b", "c"]).to_dataset("level"),
    "to_stacked_array": lambda d: d[["temp", "wind"]].to_stacked_array("feature", ["time"]),
    "shift": lambda d: d.temp.shift(time=2),
    "roll": lambda d: d.temp.roll(lon=2, roll_coords=True),
    "pad": lambda d: d.temp.pad(time=(1, 2), constant_values=0).pad(lat=1),
    "pad_wrap_reflect": lambda d: d.temp.pad(lon=2, mode="wrap").pad(lat=2, mode="reflect"),
    "copy_data": lambda d: d.temp.copy(data=d.wind.data),
    "rolling_mean": lambda d: d.temp.rolling(time=3).mean(),
    "rolling_sum_centred": lambda d: d.sst.rolling(time=4, center=True, min_periods=2).sum(),
    "rolling_max_2d": lambda d: d.temp.rolling(lat=3, lon=3, min_periods=1).max(),
    "rolling_std": lambda d: d.temp.rolling(time=3).std(),
    "rolling_construct": lambda d: d.temp.rolling(time=3).construct("lag"),
    "cumulative": lambda d: d.sst.cumulative("time").mean(),
    "coarsen": lambda d: d.sst.coarsen(lon=2).mean(),
    "coarsen_pad": lambda d: d.temp.coarsen(lat=3, boundary="pad").max(),
    "groupby_anomaly": lambda d: d.temp.groupby("time.month") - d.temp.groupby("time.month").mean(),
    "groupby_map": lambda d: d.temp.groupby("time.month").map(lambda g: g / g.std()),
    "groupby_dataset": lambda d: d[["temp", "sst"]].groupby("time.season").max(),
    "groupby_bins": lambda d: d.temp.groupby_bins("lat", [-90, -20, 20, 90]).mean(),
    "groupby_first": lambda d: d.sst.groupby("time.month").first(),
    "resample": lambda d: d.sst.resample(time="21D").mean(),
    "upsample": lambda d: d.temp.resample(time="2D").interpolate("linear"),
    "weighted_mean": lambda d: d.sst.weighted(area(d)).mean(["lat", "lon"]),
    "weighted_dataset": lambda d: d[["temp", "wind"]].weighted(area(d)).sum("lat"),
    "weighted_std": lambda d: d.sst.weighted(area(d)).std("lat"),
    "weighted_traced": lambda d: d.sst.weighted(d.height).mean(["lat", "time"]),
    "weighted_quantile": lambda d: d.sst.weighted(area(d)).quantile(0.4, dim="lat"),
    "diff": lambda d: d.temp.diff("time"),
    "differentiate": lambda d: d.temp.differentiate("level"),
    "differentiate_time": lambda d: d.temp.differentiate("time", datetime_unit="D"),
    "integrate": lambda d: d.temp.integrate("level"),
    "cumulative_integrate": lambda d: d.temp.cumulative_integrate("lon"),
    "interp": lambda d: d.temp.interp(level=[300, 700]),
    "interp_2d": lambda d: d.temp.interp(lat=[10.0, 40.0], lon=[20.0, 100.0, 400.0]),
    "interp_points": lambda d: d.temp.interp(lat=along("p", [10.0, 40.0]), lon=along("p", [20.0, 100.0])),
    "interp_nearest": lambda d: d.temp.interp(lon=[10.0, 30.0, 100.0], method="nearest"),
    "interp_traced": lambda d: d.temp.interp(lon=100 + 10 * one(d)),
    "polyfit": lambda d: d.temp.polyfit("lon", 1),
    "polyval": lambda d: xr.polyval(d.lon, d.temp.isel(lon=0, drop=True).rename(level="degree").assign_coords(degree=[0, 1, 2])),
    "dot": lambda d: xr.dot(d.temp, d.height, dim="lon"),
    "matmul": lambda d: d.temp @ d.height,
    "cov": lambda d: xr.cov(d.temp, d.sst, dim="time"),
    "corr": lambda d: xr.corr(d.temp, d.sst, dim=["lat", "lon"]),
    "cross": lambda d: xr.cross(d.temp, d.wind, dim="level"),
    "apply_ufunc": lambda d: xr.apply_ufunc(lambda a: a.sum(-1), d.temp, input_core_dims=[["lon"]]),
}

# The arguments people pass, and the odd corners. These run on the oldest and newest xarray.
FURTHER = {
    "mean_of_everything": lambda d: d.mean(),
    "mean_with_bounds": lambda d: with_bounds(d).mean("lat"),
    "numpy_reduction": lambda d: np.mean(d.temp) + np.max(d.wind),
    "integer_reductions": lambda d: (whole(d).mean("time"), whole(d).sum("lon"), whole(d).median("time"), whole(d).std()),
    "bool_reductions": lambda d: ((d.temp > 0).mean("time"), (d.temp > 0).sum(), (d.temp > 0).all("level"), (d.temp > 0).cumsum("lon")),
    "median_keeping_nan": lambda d: d.sst.median(["level", "lon"], skipna=False),
    "sum_of_all_min_count": lambda d: d.sst.sum(min_count=1),
    "cumsum_of_two_dims": lambda d: d.sst.cumsum(["lat", "lon"]),
    "argmax_of_two_dims": lambda d: d.temp.argmax(["lat", "lon"]),
    "argsort": lambda d: d.temp.argsort(),
    "quantile_of_dataset": lambda d: d.quantile([0.25], ["lat", "lon"], keep_attrs=True),
    "quantile_keeping_nan": lambda d: d.sst.quantile(0.3, "time", skipna=False),
    "rank_with_ties": lambda d: d.sst.round().rank("time", pct=True),
    "rank_of_dataset": lambda d: d.rank("time"),
    "idxmin_of_integer_labels": lambda d: d.sst.idxmin("level"),
    "idxmin_filled": lambda d: d.sst.idxmin("level", fill_value=-1, keep_attrs=True),
    "idxmax_of_dataset": lambda d: d.idxmax("lon", skipna=False),
    "isin_traced": lambda d: d.level.isin(whole(d)[0, 0, 0] * 0 + 500),
    "complex": lambda d: ((d.temp + 1j * d.wind).conj() ** 2).mean("time").real,
    "scipy_ufunc": lambda d: scipy.special.erf(d.temp),
    "two_results": lambda d: np.modf(d.temp),
    "floor_and_mod": lambda d: (d.temp // 0.7, d.temp % 0.7, 2**d.temp),
    "list_operand": lambda d: d.height + list(range(6)),
    "raw_on_left_of_dataset": lambda d: d.temp.data * d[["wind"]],
    "large_host_integers": lambda d: d.temp * along("lon", np.arange(6) * 10**12),
    "in_place_on_numpy": lambda d: updated(xr.DataArray(np.ones((4, 6)), dims=("lat", "lon")), d.height),
    "in_place_on_dataset": lambda d: updated(d[["temp", "wind"]], d.height),
    "clip_by_arrays": lambda d: d.temp.clip(min=d.wind, max=d.height),
    "numpy_clip_and_round": lambda d: (np.clip(d.temp, -1, 1), np.round(d.temp, 1)),
    "searchsorted": lambda d: (d.height[0].cumsum().searchsorted([3.0, 4.0]), d.lon.searchsorted(100 * one(d))),
    "clip_of_numpy": lambda d: area(d).clip(max=one(d) - 0.5),
    "where_of_numpy": lambda d: area(d).where(d.temp > 0),
    "where_of_integers": lambda d: whole(d).where(d.wind > 0),
    "where_callable": lambda d: d[["temp", "sst"]].where(lambda x: x > 0, d.height),
    "where_of_scalars": lambda d: xr.where(d.temp > 0, 1, 0.5),
    "full_like_traced": lambda d: xr.full_like(area(d), one(d).data),
    "ones_like_dataset": lambda d: xr.ones_like(d, dtype="int32"),
    "variable": lambda d: (np.abs(d.temp.variable - 1).isel(lon=[0, 3, 1]).stack(z=("lat", "lon")).shift(z=1) * 2).sum("z"),
    "variable_clip_and_window": lambda d: d.height.variable.clip(1.2, 1.8).rolling_window("lon", 2, "w"),
    "map_and_pipe": lambda d: d.map(lambda a: a * a.data.max(initial=0, where=a.data > 0)).pipe(np.tanh)[["temp"]],
    "reduce_callback": lambda d: d.temp.reduce(lambda a, axis: (a**2).sum(axis), "lon"),
    "apply_numpy_function": lambda d: xr.apply_ufunc(np.linalg.norm, d.temp, input_core_dims=[["lon"]], kwargs={"axis": -1}),
    "apply_fft": lambda d: abs(xr.apply_ufunc(np.fft.rfft, d.temp, input_core_dims=[["lon"]], output_core_dims=[["k"]])),
    "apply_vectorized": lambda d: xr.apply_ufunc(lambda a, b, c: (a @ b) * c, d.temp, d.height, 2, input_core_dims=[["lon"], ["lon"], []], vectorize=True),
    "apply_interp": lambda d: xr.apply_ufunc(np.interp, along("q", [30.0, 200.0]), d.lon, d.height, input_core_dims=[["q"], ["lon"], ["lon"]], output_core_dims=[["q"]], vectorize=True),
    "ffill_of_dataset": lambda d: d.ffill("lon", limit=1),
    "interpolate_na_time": lambda d: d.sst.interpolate_na("time", max_gap="14D"),
    "interpolate_na_limit": lambda d: d.interpolate_na("lon", limit=1, use_coordinate=False),
    "interpolate_na_nearest": lambda d: d.sst.interpolate_na("time", method="nearest"),
    "interpolate_na_extrapolating": lambda d: d.sst.isel(lat=[0, 2]).interpolate_na("time", fill_value="extrapolate"),
    "isel_traced_scalar": lambda d: d.isel(lon=peak(d), lat=[2, 0, 1]),
    "isel_traced_dropping_dates": lambda d: d.temp.isel(time=peak(d), drop=True),
    "isel_traced_along_own_dim": lambda d: d.temp.isel(lon=d.height.data[0].argsort()),
    "isel_traced_slice": lambda d: d.temp.drop_vars("time").isel(time=peak(d).data + np.arange(3)),
    "isel_traced_of_numpy": lambda d: d.lon.isel(lon=d.temp.argmax("lon")),
    "after_traced_isel": lambda d: d.isel(lon=d.height.data[0].argsort()).rolling(time=2).sum().map(abs).coarsen(lat=2).mean(),
    "concat_after_traced_isel": lambda d: xr.concat([d.temp.isel(lon=peak(d)), d.temp.isel(lon=(peak(d) + 1) % 6)], "pick"),
    "sel_traced_nearest": lambda d: d.temp.sel(lat=d.height.isel(lat=0, drop=True).rename(lon="p").drop_vars("p") * 40 - 60, method="nearest"),
    "sel_traced_scalar": lambda d: d.sel(lon=100 * one(d), method="ffill"),
    "sel_traced_descending": lambda d: d.temp.sel(lat=10 * one(d).data, method="bfill"),
    "sel_traced_exact": lambda d: d.temp.sel(lon=60 * peak(d)),
    "sortby_traced": lambda d: d.temp.sortby(d.height.isel(lat=0, drop=True), ascending=False),
    "sortby_two_keys": lambda d: d.temp.sortby([d.lon > 100, d.height.isel(lat=0, drop=True)]),
    "traced_coord": lambda d: (d.temp.assign_coords(z=d.height * 2) + d.wind.assign_coords(z=d.height * 2)).isel(lon=[1, 3]),
    "traced_dim_coord": lambda d: d.temp.assign_coords(lon=d.height.data[0]).mean("lat"),
    "setitem_outer": lambda d: put(d.temp, {"lat": [0, 3, 1], "lon": [4, 1, 2]}, d.height.data[:3, :3]),
    "setitem_points": lambda d: put(d.temp, {"lat": along("p", [0, 2, 0]), "lon": along("p", [1, 5, 1])}, along("p", d.height.data[0, :3])),
    "setitem_traced": lambda d: put(d.temp, {"time": peak(d)}, d.height),
    "setitem_traced_mask": lambda d: put(d.temp, {"lon": d.height.data[0] > 1.5}, -1.0),
    "setitem_of_numpy": lambda d: put(xr.DataArray(np.zeros((2, 6)), dims=("a", "lon")), 0, d.height.data[0]),
    "setitem_of_dataset": lambda d: put(d, {"lat": 1}, d.isel(lat=2, drop=True)),
    "setitem_of_dataset_traced": lambda d: put(d, {"lon": peak(d)}, 0.0),
    "setitem_loc_of_dataset": lambda d: put(d, {"lat": [45.0, -45.0]}, 5.0, loc=True),
    "reindex_filled": lambda d: whole(d).reindex(lon=[60.0, 70.0], fill_value=-1),
    "reindex_nearest": lambda d: d.reindex(lon=[50.0, 95.0], method="nearest", tolerance=15),
    "head_tail_thin": lambda d: d.head(time=8).tail(time=5).thin(lon=2).drop_isel(level=0),
    "swap_dims": lambda d: d.assign_coords(k=("level", [1, 2, 3])).swap_dims(level="k").sel(k=2),
    "concat_with_numpy_first": lambda d: xr.concat([xr.DataArray(np.zeros((4, 6)), d.height.coords, d.height.dims), d.height], "copy"),
    "concat_datasets": lambda d: xr.concat([with_bounds(d).isel(time=[0]), with_bounds(d).isel(time=[4, 5])], "time", data_vars="minimal"),
    "merge_overlapping": lambda d: xr.merge([d.temp[:6], d.temp[4:]], join="outer", compat="no_conflicts"),
    "combine_by_coords": lambda d: xr.combine_by_coords([d[["temp"]].isel(time=slice(5, None)), d[["temp"]].isel(time=slice(5))]),
    "unstacked_dataset": lambda d: d[["temp", "wind"]].to_stacked_array("f", ["time", "lat", "lon"]).to_unstacked_dataset("f"),
    "xr_broadcast": lambda d: xr.broadcast(d.height, d.temp),
    "shift_integers": lambda d: (whole(d).shift(time=-1), whole(d).shift(lon=1, fill_value=7)),
    "shift_traced_fill": lambda d: d.temp.shift(time=1, fill_value=one(d).data),
    **{f"pad_{mode}": lambda d, mode=mode: d.temp.pad(lat=(1, 5), lon=2, mode=mode) for mode in ("edge", "linear_ramp", "maximum", "mean", "median", "minimum", "symmetric", "wrap", "reflect")},
    "pad_options": lambda d: (d.temp.pad(lon=2, mode="mean", stat_length={"lon": (2, 3)}), d.temp.pad(lon=2, mode="linear_ramp", end_values={"lon": (1, 2)}), d.temp.pad(lat=2, mode="reflect", reflect_type="odd")),
    "pad_each_side": lambda d: d.pad(lon=(1, 2), constant_values=(3.0, 4.0)),
    "rolling_count": lambda d: d.sst.rolling(time=3, min_periods=1).count(),
    "rolling_prod_min": lambda d: (d.sst.rolling(lon=3, min_periods=2).prod(), d.sst.rolling(lon=2, center=True, min_periods=1).min()),
    "rolling_var_2d": lambda d: d.sst.rolling(time=4, lon=3, center={"time": True}, min_periods=3).var(ddof=1),
    "rolling_std_of_gaps": lambda d: d.sst.rolling(time=3, min_periods=1).std(),
    "rolling_median": lambda d: d.sst.rolling(time=3, min_periods=2).median(),
    "rolling_argmax": lambda d: d.temp.rolling(time=3).argmax(),
    "rolling_dataset": lambda d: d.rolling(time=2).mean(keep_attrs=False),
    "rolling_integers": lambda d: (whole(d).rolling(time=3).sum(), (d.temp > 0).rolling(lon=2).sum()),
    "rolling_reduce": lambda d: d.sst.rolling(time=3, min_periods=1).reduce(np.nansum),
    "rolling_strided": lambda d: d.temp.rolling(time=3, lon=2).construct(time="a", lon="b", stride=2, fill_value=0),
    "rolling_exp_mean": lambda d: d.rolling_exp(time=4).mean(),
    "rolling_exp_sum": lambda d: d.sst.rolling_exp(time=0.3, window_type="alpha").sum(),
    "rolling_exp_std": lambda d: d.temp.rolling_exp(lon=2, window_type="halflife").std(),
    "rolling_exp_cov": lambda d: d.temp.rolling_exp(time=2, window_type="com").cov(d.wind),
    "rolling_exp_corr": lambda d: d.temp.rolling_exp(time=5).corr(d.wind).isel(time=slice(2, None)),
    "coarsen_dataset": lambda d: d.coarsen(time=3, lon=2, boundary="trim", side="right").std(),
    "coarsen_construct": lambda d: d.temp.coarsen(lon=3).construct(lon=("block", "cell")),
    "coarsen_others": lambda d: (d.sst.coarsen(lon=3).median(), d.sst.coarsen(lon=3).count(), d.temp.coarsen(lon=2).reduce(np.max)),
    **{f"groupby_{name}": lambda d, name=name: getattr(d.sst.groupby("time.month"), name)() for name in ("sum", "prod", "min", "std", "var", "median", "count", "last")},
    "groupby_keeping_nan": lambda d: [getattr(d.sst.groupby("time.month"), name)(skipna=False) for name in ("mean", "max", "median", "first")],
    "groupby_options": lambda d: (d.sst.groupby("time.month").sum(min_count=3), d.sst.groupby("time.month").std(ddof=1, keep_attrs=False)),
    "groupby_any_all": lambda d: ((d.temp > 1).groupby("time.month").any(), (d.temp > -1).groupby("time.month").all()),
    "groupby_integers": lambda d: (whole(d).groupby("time.month").mean(), whole(d).groupby("time.month").sum()),
    "groupby_more_dims": lambda d: (d.sst.groupby("time.month").mean(...), d.sst.transpose("lat", ...).groupby("time.month").sum(["lat", "time"])),
    "groupby_other_dim": lambda d: d.temp.groupby("time.month").mean("lon"),
    "groupby_quantile": lambda d: (d.sst.groupby("time.month").quantile([0.2, 0.7]), d.groupby("time.month").quantile(0.6, method="lower")),
    "groupby_mixed_dataset": lambda d: with_bounds(d).groupby("time.month").mean(),
    "groupby_2d_labels": lambda d: regions(d).sst.groupby("region").mean(),
    "groupby_2d_dataset": lambda d: regions(d).groupby("region").max(),
    "groupby_text_with_repeats": lambda d: d.assign_coords(lon=list("abacba")).groupby("lon").mean(),
    "groupby_empty_bins": lambda d: d.temp.groupby_bins("lon", [-1, 10, 20, 200]).sum(),
    "groupby_reduce_numpy": lambda d: d.sst.groupby("time.month").reduce(np.nanmax),
    "groupby_cumsum": lambda d: d.sst.groupby("time.month").cumsum(),
    "groupby_fillna": lambda d: d.sst.groupby("time.month").fillna(d.temp.groupby("time.month").mean()),
    "groupby_dataset_anomaly": lambda d: d.groupby("time.month") - d.groupby("time.month").max(),
    "groupby_cftime": lambda d: noleap(d).temp.resample(time="MS").mean(),
    "resample_with_empty_bins": lambda d: d.resample(time="4D", label="right").max(),
    "resample_first_and_quantile": lambda d: (d.sst.resample(time="MS").first(), d.temp.resample(time="MS").quantile(0.3)),
    "upsampling": lambda d: (d.resample(time="3D").ffill(), d.temp.resample(time="3D").nearest(), d.temp.resample(time="1D").asfreq()),
    **{f"weighted_traced_{name}": lambda d, name=name: getattr(d.sst.weighted(d.height), name)("time") for name in ("sum", "mean", "var", "std", "sum_of_squares", "sum_of_weights")},
    "weighted_quantile_2d": lambda d: d.sst.weighted(d.height).quantile([0.2, 0.5], dim=["lat", "lon"]),
    "weighted_by_mask": lambda d: d.weighted(d.height > 1.5).mean("lon"),
    "weighted_numpy_by_traced": lambda d: area(d).weighted(d.height).mean("lat"),
    "cov_weighted": lambda d: (xr.cov(d.temp, d.sst, "lon", weights=d.height), xr.corr(d.temp, d.sst, ["time", "lat"], weights=area(d))),
    "differentiate_second_order": lambda d: (d.differentiate("level", edge_order=2), d.sst.differentiate("lon", edge_order=2)),
    "differentiate_cftime": lambda d: noleap(d).temp.differentiate("time"),
    "differentiate_traced_coord": lambda d: d.temp.assign_coords(z=d.height.isel(lat=0, drop=True).cumsum("lon")).differentiate("z"),
    "integrate_time": lambda d: (d.temp.integrate("time"), d.integrate(["lat", "lon"]), d.temp.cumulative_integrate("time", datetime_unit="h")),
    "interp_time": lambda d: d.interp(time=pd.date_range("2021-02-09", periods=5, freq="101h")),
    "interp_one_date": lambda d: d.temp.interp(time="2021-03-01"),
    "interp_cftime": lambda d: noleap(d).temp.interp(time=["2021-03-01", "2021-03-02"]),
    "interp_on_grid_with_gaps": lambda d: (d.sst.interp(lon=[0.0, 60.0, 90.0, 300.0]), d.sst[0, 0, 1].interp(lon=[60.0, 180.0, 300.0])),
    "interp_extrapolating": lambda d: d.temp.interp(lat=[-60.0, 0.0, 70.0], kwargs={"fill_value": "extrapolate"}),
    "interp_filled": lambda d: d.temp.interp(lat=[-60.0, 0.0, 70.0], kwargs={"fill_value": (1.0, 2.0)}),
    "interp_points_extrapolating": lambda d: d.temp.interp(lat=along("p", [-60.0, 3.0]), lon=along("p", [9.0, 330.0]), kwargs={"fill_value": None}),
    "interp_points_nearest": lambda d: d.sst.interp(lat=along("p", [0.0, 40.0, 50.0]), lon=along("p", [30.0, 100.0, 0.0]), method="nearest"),
    "interp_like": lambda d: d.interp_like(d.height.isel(lon=[1, 2]).assign_coords(lon=[70.0, 80.0])),
    "interp_at_nan": lambda d: d.temp.interp(lon=[np.nan, 5.0]),
    "interp_integers": lambda d: whole(d).interp(lon=[10.0]),
    "interp_traced_vector": lambda d: d.sst.interp(lon=d.height.data[0] * 170),
    "interp_traced_points": lambda d: d.sst.interp(lat=along("p", d.height.data[0] * 50 - 70), lon=along("p", d.height.data[1] * 100)),
    "interp_traced_per_column": lambda d: d.temp.interp(level=d.height * 300),
    "interp_numpy_at_traced": lambda d: area(d).interp(lat=10 * one(d)),
    "interp_on_traced_grid": lambda d: d.temp.assign_coords(lon=d.height.data[0]).interp(lon=[1.4, 1.6]),
    "polyfit_gaps": lambda d: d.sst.assign_coords(time=np.arange(10.0)).polyfit("time", 2, full=True),
    "polyfit_too_few_points": lambda d: d.sst.isel(lat=0).polyfit("level", 1).polyfit_coefficients,
    "polyfit_weighted": lambda d: d.polyfit("lat", 2, w=np.array([1.0, 2.0, 3.0, 1.0]), cov=True),
    "detrend_over_dates": lambda d: d.temp - xr.polyval(d.time, d.temp.polyfit("time", 1).polyfit_coefficients),
    "convert_calendar": lambda d: d.temp.convert_calendar("noleap"),
}
# fmt: on
