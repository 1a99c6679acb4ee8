"""A 4D-Var twin experiment: recover a tracer and its wind from a few noisy stations.

    python examples/assimilation.py --output assimilation.png

A known state is advected on a periodic grid and observed. From a poor first guess, L-BFGS finds
the start and the wind that fit those observations best. No array is ever unwrapped.
"""

import argparse

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
import xarray as xr

import xjax

SIZE, HOURS, STATIONS = 24, 24, 100
# The typical errors of an observation, and of each variable of the first guess.
OBSERVATION_ERROR, GUESS_ERROR = 0.02, xr.Dataset({"tracer": 0.3, "wind": 0.5})


def state(x: float, y: float, wind: list[float]) -> xr.Dataset:
    """A blob of tracer around a point, and a steady wind in cells per hour."""
    grid = xr.Dataset(coords={"y": np.arange(SIZE) * 1.0, "x": np.arange(SIZE) * 1.0})
    tracer = np.exp(-((grid.y - y) ** 2 + (grid.x - x) ** 2) / 18)
    return xjax.to_jax(xr.Dataset({"tracer": tracer, "wind": ("to", wind)}, {"to": ["x", "y"]}))


def advect(now: xr.Dataset) -> xr.Dataset:
    """One hour, by the Lax-Wendroff scheme along each dim in turn."""
    tracer = now.tracer
    for dim in ("x", "y"):
        speed = now.wind.sel(to=dim, drop=True)
        behind, ahead = tracer.roll({dim: 1}), tracer.roll({dim: -1})
        tracer = (
            tracer - speed / 2 * (ahead - behind) + speed**2 / 2 * (ahead - 2 * tracer + behind)
        )
    return now.assign(tracer=tracer)


def observe(start: xr.Dataset, stations: xr.Dataset) -> xr.DataArray:
    """The tracer at each station and hour."""

    def hour(now: xr.Dataset, _: None) -> tuple[xr.Dataset, xr.DataArray]:
        return advect(now), now.tracer.interp(x=stations.x, y=stations.y)

    return xjax.scan(hour, start, dim="hour", length=HOURS)[1]


def minimise(cost, start: xr.Dataset, steps: int) -> xr.Dataset:
    """Optax's L-BFGS, with a Dataset for its parameters."""
    solver = optax.lbfgs()

    def value(control: xr.Dataset) -> jax.Array:
        return optax.tree_utils.tree_sum(cost(control))

    def step(_: jax.Array, carry: tuple) -> tuple:
        control, memory = carry
        now, gradient = jax.value_and_grad(value)(control)
        update, memory = solver.update(
            gradient, memory, control, value=now, grad=gradient, value_fn=value
        )
        return optax.apply_updates(control, update), memory

    return jax.jit(lambda x: jax.lax.fori_loop(0, steps, step, (x, solver.init(x)))[0])(start)


def run(steps: int = 300) -> tuple[xr.Dataset, xr.DataArray]:
    """The truth, the first guess and the analysis, and the standard error of the wind."""
    truth, guess = state(8, 9, [0.6, 0.3]), state(10, 8, [0.3, 0.5])
    places, noise = jax.random.split(jax.random.key(0))
    blank = xr.Dataset({"x": 0.0, "y": 0.0})
    stations = xjax.random.uniform(places, blank, sizes={"station": STATIONS}, maxval=SIZE - 1)
    stations = xjax.to_numpy(stations)
    observed = observe(truth, stations)
    observed += OBSERVATION_ERROR * xjax.random.normal(noise, observed)

    def cost(start: xr.Dataset) -> xr.DataArray:
        misfit = ((observe(start, stations) - observed) / OBSERVATION_ERROR) ** 2
        departure = ((start - guess) / GUESS_ERROR) ** 2
        return (misfit.sum() + xjax.tree.weighted_sum(departure.sum(), {})) / 2

    analysis = minimise(cost, guess, steps)
    # The inverse Hessian is the covariance of the wind, given the analysed tracer.
    curvature = jax.jit(xjax.hessian(lambda wind: cost(analysis.assign(wind=wind))))(analysis.wind)
    both = [["to", "to_in"]]
    covariance = xr.apply_ufunc(
        np.linalg.inv, curvature, input_core_dims=both, output_core_dims=both
    )
    error = np.sqrt(covariance.sel(to_in=covariance.to)).drop_vars("to_in")
    names = xr.DataArray(["truth", "first guess", "analysis"], dims="case")
    cases = xr.concat([truth, guess, analysis], names.rename("case"), data_vars="all")
    return cases.assign_coords(station_x=stations.x, station_y=stations.y), error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", default="assimilation.png", help="the figure to write")
    output = parser.parse_args().output
    cases, error = run()
    print(cases.wind.to_pandas().round(3))
    print(
        "Standard error of the analysed wind:", error.to_series().astype(float).round(4).to_dict()
    )
    panels = cases.tracer.plot(col="case", vmin=0, vmax=1, size=3)
    for axes in panels.axs.flat:
        axes.plot(cases.station_x, cases.station_y, "w.", markersize=3)
    plt.savefig(output, dpi=80)


if __name__ == "__main__":
    main()
