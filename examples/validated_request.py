"""Validate a JSON request, run a jitted function on it, and answer with labelled JSON.

python examples/validated_request.py
"""

import json
from typing import Annotated

import jax
import pydantic
import xarray as xr

import xjax
from xjax.typing import Array, DataArray, Options, checked

Temperature = Annotated[
    xr.DataArray, DataArray["time", "lat", "lon", Options(dtype="float32", units="K")]
]
Series = Annotated[xr.DataArray, DataArray["time"]]
Calibration = Annotated[jax.Array, Array[2, Options(dtype="float32")]]


class Request(pydantic.BaseModel):
    temperature: Temperature
    gain_and_offset: Calibration


class Response(pydantic.BaseModel):
    area_mean: Series


@xjax.jit(dynamic="time")
@checked
def area_mean(temperature: Temperature, gain_and_offset: Calibration) -> Series:
    mean = temperature.weighted(xjax.weights.latitude(temperature)).mean(["lat", "lon"])
    return (gain_and_offset[0] * mean + gain_and_offset[1]).assign_attrs(units="K")


def handle(body: str | bytes) -> tuple[int, str]:
    """The HTTP status and the JSON answer for the body of a request."""
    try:
        request = Request.model_validate_json(body)
        result = area_mean(request.temperature, request.gain_and_offset)
    except pydantic.ValidationError as error:
        return 422, json.dumps({".".join(map(str, x["loc"])): x["msg"] for x in error.errors()})
    except ValueError as error:  # such as latitudes beyond the poles
        return 422, json.dumps({"temperature": str(error)})
    return 200, Response(area_mean=result).model_dump_json()


def main() -> None:
    # A client may send what xarray's to_dict() gives, with the dims in any order.
    temperature = {
        "dims": ["lat", "lon", "time"],
        "data": [[[300, 301], [302, None]], [[270, 271], [272, 273]]],
        "attrs": {"units": "K"},
        "coords": {
            "lat": {"dims": ["lat"], "data": [0, 60]},
            "time": {"dims": ["time"], "data": ["2024-01-01T00:00:00", "2024-01-01T06:00:00"]},
        },
    }
    status, answer = handle(json.dumps({"temperature": temperature, "gain_and_offset": [1, 0.5]}))
    print(status, answer)
    print(Response.model_validate_json(answer).area_mean.to_series())

    in_celsius = {**temperature, "attrs": {"units": "degC"}}
    print(*handle(json.dumps({"temperature": in_celsius, "gain_and_offset": [1, 2, 3]})))


if __name__ == "__main__":
    main()
