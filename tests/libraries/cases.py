# ruff: noqa: E501
"""Calls of other libraries' functions. docs/libraries.md says how each one fares."""

import cf_xarray  # noqa: F401  (for its accessor)
import flox.xarray
import numpy as np
import pandas as pd
import scores.spatial
import xarray as xr
import xarray_regrid  # noqa: F401  (for its accessor)
import xclim.compute as indices
import xgcm
import xrft
import xskillscore as xs
from xarray_einstats import einops, linalg, stats
from xclim.core.units import convert_units_to

# isort: split
# MetPy and xclim each install a registry of units, and MetPy needs its own to be the last.
import metpy.calc as mp

rng = np.random.default_rng(15)
AXES = {
    "time": ("time", pd.date_range("2023-06-01", periods=6)),
    "level": ("level", [400.0, 600.0, 850.0], {"units": "hPa", "positive": "down"}),
    "lat": ("lat", [-30.0, -10.0, 10.0, 30.0], {"units": "degrees_north", "axis": "Y", "standard_name": "latitude"}),
    "lon": ("lon", np.arange(8) * 45.0, {"units": "degrees_east", "axis": "X", "standard_name": "longitude"}),
    "member": ("member", np.arange(4)),
    "threshold": ("threshold", [-2.0, -1.0, 0.0, 1.0, 2.0]),
    "i": ("i", np.arange(3)),
    "j": ("j", np.arange(3)),
}  # fmt: skip


def field(dims, mean=0.0, spread=1.0, axes=AXES, **attrs):
    coords = xr.Dataset(coords={dim: axes[dim] for dim in dims.split()}).coords
    values = rng.normal(mean, spread, [coords.sizes[dim] for dim in dims.split()])
    return xr.DataArray(values, coords, dims.split(), attrs=attrs)


def daily(mean, spread, **attrs):
    axes = AXES | {"time": ("time", pd.date_range("2023-06-01", "2023-07-31"))}
    return field("time lat", mean, spread, axes, **attrs)


MAP, AIR = "time lat lon", "level lat lon"
TEMPERATURE = {"units": "degC", "standard_name": "air_temperature"}
matrix = field("time i j")
INPUTS = {
    "fcst": field(MAP),
    "obs": field(MAP),
    "ensemble": field(f"member {MAP}"),
    "spread": field(MAP, 1, 0.1),
    "chance": field(MAP, 0.5, 0.1),
    "event": field(MAP) > 0,
    "warning": field(MAP) > 0,
    "cdf": 1 / (1 + np.exp(field(MAP, 0, 0.3) - xr.Dataset(coords={"threshold": AXES["threshold"]}).threshold)),
    "matrix": matrix,
    "positive": matrix.copy(data=matrix.values @ matrix.values.mT + np.eye(3)),
    "vector": field("time i"),
    "t": field(AIR, 280, 4, units="K", standard_name="air_temperature"),
    "dewpoint": field(AIR, 262, 2, units="K"),
    "p": field(AIR, 750, 15, units="hPa"),
    "q": field(AIR, 4e-3, 3e-4, units="kg/kg"),
    "rh": field(AIR, 60, 5, units="percent"),
    "phi": field(AIR, 4e4, 500, units="m**2/s**2"),
    "u": field(AIR, 4, 3, units="m/s"),
    "v": field(AIR, 0, 3, units="m/s"),
    "tas": daily(12, 5, cell_methods="time: mean", **TEMPERATURE),
    "tasmax": daily(24, 3, cell_methods="time: maximum", **TEMPERATURE),
    "tasmin": daily(1, 3, cell_methods="time: minimum", **TEMPERATURE),
    "pr": abs(daily(0, 3)).assign_attrs(units="mm/d", standard_name="precipitation_flux"),
}  # fmt: skip
INPUTS = {name: array.rename(name) for name, array in INPUTS.items()}

SPACE, IJ = ["lat", "lon"], ("i", "j")
AREA = np.cos(np.deg2rad(INPUTS["obs"].lat))
COARSE = xr.Dataset(coords={"lat": [-20.0, 0.0, 20.0], "lon": [60.0, 150.0, 240.0]})
EDGES = np.array([-9.0, 0.0, 9.0])
GRID = xgcm.Grid(
    xr.Dataset(
        coords={"lon": AXES["lon"][1], "west": AXES["lon"][1] - 22.5, "level": AXES["level"][1], "top": [300.0, 500.0, 725.0]}
        | {"dx": ("lon", [45.0] * 8), "dx_west": ("west", [45.0] * 8), "dz": ("level", [200.0, 225.0, 250.0])}
    ),
    coords={"X": {"center": "lon", "left": "west"}, "Z": {"center": "level", "left": "top"}},
    padding={"X": "periodic", "Z": "fill"},
    metrics={("X",): ["dx", "dx_west"], ("Z",): ["dz"]},
    autoparse_metadata=False,
)  # fmt: skip


def bare(result):
    """A result of MetPy's with its units in attrs, since a transform cannot return a Quantity."""
    return result.metpy.dequantify()


continuous, probability = scores.continuous, scores.probability

# Each call's parameters name its inputs.
CASES = {
    "scores.mse": lambda fcst, obs: continuous.mse(fcst, obs, weights=AREA, preserve_dims="time"),
    "scores.rmse": lambda fcst, obs: continuous.rmse(fcst, obs, reduce_dims=SPACE),
    "scores.mae": lambda fcst, obs: continuous.mae(fcst, obs),
    "scores.additive_bias": lambda fcst, obs: continuous.additive_bias(fcst, obs),
    "scores.pearsonr": lambda fcst, obs: continuous.correlation.pearsonr(fcst, obs, reduce_dims="time"),
    "scores.kge": lambda t, dewpoint: continuous.kge(t, dewpoint, reduce_dims="lon"),
    "scores.nse": lambda fcst, obs: continuous.nse(fcst, obs, reduce_dims="time"),
    "scores.quantile_score": lambda fcst, obs: continuous.quantile_score(fcst, obs, 0.75),
    "scores.flip_flop_index": lambda fcst: continuous.flip_flop_index(fcst, "time"),
    "scores.crps_for_ensemble": lambda ensemble, obs: probability.crps_for_ensemble(ensemble, obs, "member"),
    "scores.crps_cdf": lambda cdf, obs: probability.crps_cdf(cdf, obs.round().clip(-2, 2)),
    "scores.brier_score": lambda chance, event: probability.brier_score(chance, event * 1.0),
    "scores.brier_score(check_args=False)": lambda chance, event: probability.brier_score(chance, event * 1.0, check_args=False),
    "scores.brier_score_for_ensemble": lambda ensemble, obs: probability.brier_score_for_ensemble(ensemble, obs, "member", [0.0, 1.0]),
    "scores.ThresholdEventOperator": lambda fcst, obs: scores.categorical.ThresholdEventOperator().make_contingency_manager(fcst, obs, event_threshold=0.5).threat_score(),
    "scores.fss_2d": lambda fcst, obs: scores.spatial.fss_2d(fcst, obs, event_threshold=0.0, window_size=(2, 2), spatial_dims=tuple(SPACE)),

    "xskillscore.me": lambda fcst, obs: xs.me(fcst, obs, "time"),
    "xskillscore.mse": lambda fcst, obs: xs.mse(fcst, obs, "time"),
    "xskillscore.rmse": lambda fcst, obs: xs.rmse(fcst, obs, SPACE, weights=AREA.broadcast_like(fcst.lon)),
    "xskillscore.rmse(skipna=True)": lambda fcst, obs, event: xs.rmse(fcst, obs.where(event), SPACE, skipna=True),
    "xskillscore.mae": lambda fcst, obs: xs.mae(fcst, obs, "time"),
    "xskillscore.mape": lambda t, dewpoint: xs.mape(t, dewpoint, "lon"),
    "xskillscore.median_absolute_error": lambda fcst, obs: xs.median_absolute_error(fcst, obs, "time"),
    "xskillscore.r2": lambda fcst, obs: xs.r2(fcst, obs, "time"),
    "xskillscore.linslope": lambda fcst, obs: xs.linslope(fcst, obs, "time"),
    "xskillscore.pearson_r": lambda fcst, obs: xs.pearson_r(fcst, obs, SPACE),
    "xskillscore.effective_sample_size": lambda fcst, obs: xs.effective_sample_size(fcst, obs, "time"),
    "xskillscore.pearson_r_p_value": lambda fcst, obs: xs.pearson_r_p_value(fcst, obs, "time"),
    "xskillscore.spearman_r": lambda fcst, obs: xs.spearman_r(fcst, obs, "lon"),
    "xskillscore.crps_gaussian": lambda obs, fcst, spread: xs.crps_gaussian(obs, fcst, spread, dim="time"),
    "xskillscore.crps_ensemble": lambda obs, ensemble: xs.crps_ensemble(obs, ensemble),
    "xskillscore.brier_score": lambda event, chance: xs.brier_score(event, chance),
    "xskillscore.rps": lambda obs, ensemble: xs.rps(obs, ensemble, np.array([-1.0, 1.0])),
    "xskillscore.rank_histogram": lambda obs, ensemble: xs.rank_histogram(obs, ensemble, random_for_tied=False),
    "xskillscore.Contingency": lambda obs, fcst: xs.Contingency(obs, fcst, EDGES, EDGES, dim=SPACE).accuracy(),

    "xarray-einstats.matmul": lambda matrix, positive: linalg.matmul(matrix, positive, dims=IJ),
    "xarray-einstats.einsum": lambda matrix, vector: linalg.einsum([["i"], ["i"]], matrix, vector),
    "xarray-einstats.inv": lambda positive: linalg.inv(positive, dims=IJ),
    "xarray-einstats.solve": lambda positive, vector: linalg.solve(positive, vector, dims=IJ),
    "xarray-einstats.det": lambda matrix: linalg.det(matrix, dims=IJ),
    "xarray-einstats.cholesky": lambda positive: linalg.cholesky(positive, dims=IJ),
    "xarray-einstats.eigvalsh": lambda positive: linalg.eigvalsh(positive, dims=IJ),
    "xarray-einstats.svd": lambda matrix: linalg.svd(matrix, dims=IJ, compute_uv=False),
    "xarray-einstats.norm": lambda vector: linalg.norm(vector, dims="i"),
    "xarray-einstats.rearrange": lambda obs: einops.rearrange(obs, "(lat lon)=point"),
    "xarray-einstats.reduce": lambda obs: einops.reduce(obs, "time", "mean"),
    "xarray-einstats.skew": lambda obs: stats.skew(obs, dims="lon"),
    "xarray-einstats.kurtosis": lambda obs: stats.kurtosis(obs, dims=SPACE),
    "xarray-einstats.gmean": lambda spread: stats.gmean(spread, dims="time"),
    "xarray-einstats.circmean": lambda spread: stats.circmean(spread, dims="time"),
    "xarray-einstats.rankdata": lambda obs: stats.rankdata(obs, dims="lon"),
    "xarray-einstats.logsumexp": lambda obs: stats.logsumexp(obs, dims="time"),
    "xarray-einstats.median_abs_deviation": lambda obs: stats.median_abs_deviation(obs, dims="lon"),

    "xrft.fft": lambda obs: xrft.fft(obs, dim="lon"),
    "xrft.ifft": lambda obs: xrft.ifft(xrft.fft(obs, dim="lon"), dim="freq_lon", lag=180.0),
    "xrft.power_spectrum": lambda obs: xrft.power_spectrum(obs, dim=["lon"], real_dim="lon", window="hann", detrend="constant"),
    "xrft.cross_spectrum": lambda fcst, obs: xrft.cross_spectrum(fcst, obs, dim=SPACE),
    "xrft.cross_phase": lambda fcst, obs: xrft.cross_phase(fcst, obs, dim=["lon"]).isel(freq_lon=slice(1, 4)),
    "xrft.detrend": lambda obs: xrft.detrend(obs, "lon", "linear"),
    "xrft.detrend(two dims)": lambda obs: xrft.detrend(obs, SPACE, "linear"),
    "xrft.pad": lambda obs: xrft.pad(obs, lon=2),
    "xrft.isotropic_power_spectrum": lambda obs: xrft.isotropic_power_spectrum(obs, dim=SPACE, nfactor=2),

    "xgcm.diff": lambda u: GRID.diff(u, "X"),
    "xgcm.interp": lambda u: GRID.interp(u, ["X", "Z"]),
    "xgcm.max": lambda u: GRID.max(u, "X"),
    "xgcm.cumsum": lambda u: GRID.cumsum(u, "Z"),
    "xgcm.derivative": lambda u: GRID.derivative(u, "X"),
    "xgcm.integrate": lambda u: GRID.integrate(u, "Z"),
    "xgcm.average": lambda u: GRID.average(u, "Z"),
    "xgcm.transform": lambda u: GRID.transform(u, "Z", np.array([500.0, 700.0])),

    "xarray-regrid.nearest": lambda obs: obs.regrid.nearest(COARSE),
    "xarray-regrid.linear": lambda obs: obs.regrid.linear(COARSE),
    "xarray-regrid.cubic": lambda obs: obs.regrid.cubic(COARSE),
    "xarray-regrid.conservative": lambda obs: obs.regrid.conservative(COARSE, latitude_coord="lat"),
    "xarray-regrid.stat": lambda obs: obs.regrid.stat(COARSE, "mean"),

    "flox.xarray_reduce": lambda tas: flox.xarray.xarray_reduce(tas, tas.time.dt.month, func="std"),

    "cf_xarray.mean": lambda t: t.to_dataset().cf["air_temperature"].cf.mean(["X", "Y"]),
    "cf_xarray.weighted": lambda t: t.cf.weighted(AREA).mean("latitude"),
    "cf_xarray.differentiate": lambda t: t.cf.differentiate("Y"),

    "MetPy.convert_units": lambda t: bare(t.metpy.convert_units("degF")),
    "MetPy.wind_speed": lambda u, v: bare(mp.wind_speed(u, v)),
    "MetPy.wind_direction": lambda u, v: bare(mp.wind_direction(u, v)),
    "MetPy.potential_temperature": lambda p, t: bare(mp.potential_temperature(p, t)),
    "MetPy.equivalent_potential_temperature": lambda p, t, dewpoint: bare(mp.equivalent_potential_temperature(p, t, dewpoint)),
    "MetPy.virtual_temperature": lambda t, q: bare(mp.virtual_temperature(t, q)),
    "MetPy.density": lambda p, t, q: bare(mp.density(p, t, q)),
    "MetPy.saturation_vapor_pressure": lambda t: bare(mp.saturation_vapor_pressure(t)),
    "MetPy.relative_humidity_from_dewpoint": lambda t, dewpoint: bare(mp.relative_humidity_from_dewpoint(t, dewpoint)),
    "MetPy.relative_humidity_from_specific_humidity": lambda p, t, q: bare(mp.relative_humidity_from_specific_humidity(p, t, q)),
    "MetPy.dewpoint_from_specific_humidity": lambda p, q: bare(mp.dewpoint_from_specific_humidity(p, q)),
    "MetPy.dewpoint_from_relative_humidity": lambda t, rh: bare(mp.dewpoint_from_relative_humidity(t, rh)),
    "MetPy.geopotential_to_height": lambda phi: bare(mp.geopotential_to_height(phi)),
    "MetPy.smooth_n_point": lambda t: bare(mp.smooth_n_point(t)),
    "MetPy.first_derivative": lambda t: bare(mp.first_derivative(t, axis="level")),
    "MetPy.vorticity": lambda u, v: bare(mp.vorticity(u, v)),
    "MetPy.advection": lambda t, u, v: bare(mp.advection(t, u, v)),

    "xclim.convert_units_to": lambda tas: convert_units_to(tas, "K"),
    "xclim.tg_mean": lambda tas: indices.tg_mean(tas, freq="MS"),
    "xclim.growing_degree_days": lambda tas: indices.growing_degree_days(tas, freq="MS"),
    "xclim.heating_degree_days": lambda tas: indices.heating_degree_days(tas, freq="MS"),
    "xclim.frost_days": lambda tasmin: indices.frost_days(tasmin, freq="MS"),
    "xclim.daily_temperature_range": lambda tasmin, tasmax: indices.daily_temperature_range(tasmin, tasmax, freq="MS"),
    "xclim.precip_accumulation": lambda pr: indices.precip_accumulation(pr, freq="MS"),
    "xclim.max_n_day_precipitation_amount": lambda pr: indices.max_n_day_precipitation_amount(pr, 3, freq="MS"),
    "xclim.saturation_vapor_pressure": lambda tas: indices.saturation_vapor_pressure(tas),
    "xclim.humidex": lambda t, dewpoint: indices.humidex(t, dewpoint),
    "xclim.uas_vas_to_sfcwind": lambda u, v: indices.uas_vas_to_sfcwind(u, v)[0],
    "xclim.maximum_consecutive_dry_days": lambda pr: indices.maximum_consecutive_dry_days(pr, freq="MS"),
}  # fmt: skip
