"""The names under which operations appear in a profile, such as `rolling.mean`.

Each function gets the arguments of a handler: xarray's function, and then that function's own.
"""

from xjax._routing.patch import Function


def _short(function: object) -> str:
    """The name of a function, less what xarray and NumPy put in front of a reduction's."""
    name = function if isinstance(function, str) else getattr(function, "__name__", "reduce")
    return name.lstrip("_").removeprefix("array_").removeprefix("nan")


def own(original: Function, /, *args: object, **options: object) -> str:
    """The name of the target itself."""
    return _short(original)


def reduction(
    original: Function, variable: object, /, func: object, *args: object, **options: object
) -> str:
    """That of the function which `Variable.reduce` applies."""
    return _short(func)


def coarsen(
    original: Function,
    variable: object,
    /,
    windows: object,
    func: object,
    *args: object,
    **options: object,
) -> str:
    """Such as `coarsen.mean`."""
    return f"coarsen.{_short(func)}"


def weighted(original: Function, /, *args: object, **options: object) -> str:
    """Such as `weighted.mean`."""
    return f"weighted.{_short(original)}"


def rolling(original: Function, /, *args: object, **options: object) -> str:
    """Such as `rolling.mean`."""
    return f"rolling.{_short(options.get('array_agg_func') or options.get('rolling_agg_func'))}"


def grouped(original: Function, groups: object, /, *args: object, **options: object) -> str:
    """Such as `groupby.std` or `resample.quantile`."""
    function = options.get("func", *args[:1]) if original.__name__ == "reduce" else original
    kind = "resample" if type(groups).__name__.endswith("Resample") else "groupby"
    return f"{kind}.{_short(function)}"
