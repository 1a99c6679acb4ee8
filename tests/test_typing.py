# ruff: noqa: F821
import json
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, series, weather
from xjax.typing import Array, DataArray, Dataset, Options, checked


def validate(annotation, value):
    return pydantic.TypeAdapter(annotation).validate_python(value)


class Producer:
    """An array of another library, known only through DLPack."""

    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


EYE = np.eye(2)
INPUTS = [
    EYE,
    jnp.asarray(EYE),
    Producer(EYE),
    EYE.tolist(),
    ((1, 0), (0, 1.0)),
    list(EYE),
    "[[1.0, 0], [0, 1]]",
    xjax.io.to_json(EYE).encode(),
]


@pytest.mark.parametrize("value", INPUTS, ids=lambda x: type(x).__name__)
@pytest.mark.parametrize(
    "annotation", [Array, Array[2, 2], Annotated[jax.Array, Array["x", "x"]]], ids=str
)
def test_a_field_takes_any_kind_of_array_and_gives_a_jax_one(annotation, value):
    result = validate(annotation, value)
    assert (
        isinstance(result, jax.Array)
        and result.dtype == np.float32
        and result.tolist() == EYE.tolist()
    )


def test_a_jax_array_is_not_copied():
    array = jnp.ones((3, 4, 4))
    assert validate(Array[3, "x", "x", Options(dtype="float32")], array) is array


@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        (Array[3, "x", "x"], (3, 5, 5), (3, 5, 4)),
        (Array[3, ...], (3,), (4, 2)),
        (Array[..., 2], (5, 1, 2), ()),
        (Array[1, ..., "n", "n"], (1, 9, 2, 2), (1, 2)),
        (Array["n":4], (4,), (5,)),
        (Array[()], (), (1,)),
    ],
    ids=str,
)
def test_shapes(annotation, good, bad):
    assert validate(annotation, np.zeros(good)).shape == good
    with pytest.raises(pydantic.ValidationError, match="must have shape"):
        validate(annotation, np.zeros(bad))


def test_an_image_is_never_scrambled_unless_asked():
    image = np.arange(224 * 224 * 3.0).reshape(224, 224, 3)
    with pytest.raises(ValueError, match=r"transpose\(2, 0, 1\)"):
        validate(Array[3, 224, 224], image)
    with pytest.raises(ValueError, match=r"Options\(reshape=True\)"):
        validate(Array[3, 224, 224], image.ravel())
    np.testing.assert_array_equal(
        validate(Array[224, 224, 3, Options(reshape=True)], image.ravel()), image
    )


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        (Array, [[1], [2, 3]], "ragged"),
        (Array, "hello", "not JSON"),
        (Array, None, "must be an array"),
        (Array, np.array(["a"]), "cannot hold"),
        (Array, Producer(np.array([2**40])), "32 bits"),
        (Array, series(), r"xjax\.unwrap"),
        (Array[..., Options(dtype="int32")], [1.5], "dtype int32"),
        (Array[..., Options(dtype="float32")], jnp.ones(1, int), "dtype float32"),
        (Array[..., Options(dtype=jnp.floating)], jnp.ones(1, int), "dtype floating"),
        (DataArray["x"], np.ones(3), "must be a DataArray"),
        (DataArray["lat", "long"], weather().height, "Did you mean 'lon'"),
        (DataArray["lat"], weather().height, r"also has \['lon'\]"),
        (DataArray["lat":5, ...], weather().height, "'lat' has size 4, not 5"),
        (DataArray[..., Options(units="degC")], weather().temp, "units 'degC', but has 'K'"),
        (Dataset["tmp" : DataArray[...]], weather(), "Did you mean 'temp'"),
        (Dataset["height" : DataArray["lat"]], weather(), r"value\['height'\] must have dims"),
    ],
)
def test_what_does_not_fit_gets_a_useful_message(annotation, value, words):
    with pytest.raises(pydantic.ValidationError, match=words):
        validate(annotation, value)


def test_lists_take_the_declared_dtype():
    assert validate(Array[2, Options(dtype="bfloat16")], [1, 2.5]).dtype == jnp.bfloat16
    as_dict = xr.DataArray([1, 2], dims="x").to_dict()
    assert validate(DataArray["x", Options(dtype="float32")], as_dict).dtype == np.float32


def test_dims_in_another_order_are_transposed_by_name():
    data = weather()
    assert_same(
        validate(DataArray["lon":6, ..., "time"], data.wind),
        data.wind.transpose("lon", ..., "time"),
    )
    fields = validate(
        Dataset["height" : DataArray["lon", "lat"], "temp" : DataArray[..., Options(units="K")]],
        data,
    )
    assert_same(fields, data.assign(height=data.height.T))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Array[..., ...],
        lambda: Array[1.5],
        lambda: DataArray[3],
        lambda: DataArray["x", "x"],
        lambda: Dataset["t"],
        lambda: Array["n", Options(reshape=True)],
        lambda: Array[2][2],
    ],
)
def test_a_malformed_annotation_is_refused(make):
    with pytest.raises(TypeError):
        make()


class Request(pydantic.BaseModel):
    weights: Array[2, "n"]
    field: DataArray["x"]
    state: Dataset["t" : DataArray["x"]] | None = None
    more: list[Array] = []


def test_a_model_round_trips_through_json():
    weights = jnp.array([[np.nan], [np.inf]], "bfloat16")
    request = Request(
        weights=weights, field=series(units="K"), state=series().to_dataset(), more=[[1]]
    )
    back = Request.model_validate_json(request.model_dump_json())
    assert xjax.tree.diff(dict(back), dict(request)) == "" and back.field.identical(request.field)
    assert repr(back.weights) == repr(weights) and request.model_dump()["weights"] is weights
    assert xjax.io.from_json(json.loads(request.model_dump_json())["state"]).identical(
        request.state
    )


def test_the_json_schema_describes_what_is_accepted_and_written():
    jsonschema = pytest.importorskip("jsonschema")
    by_hand = {"weights": [[1], ["NaN"]], "field": json.loads(json.dumps(series().to_dict()))}
    dumped = json.loads(Request(**by_hand, state=series().to_dataset()).model_dump_json())
    for payload in (by_hand, dumped):
        jsonschema.validate(payload, Request.model_json_schema())
    jsonschema.validate(dumped, Request.model_json_schema(mode="serialization"))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**by_hand, "weights": [[1]]}, Request.model_json_schema())


@checked
def project(
    field: DataArray["lat", "lon"], basis: "Array['lon', 'k']", scale: Array[()] | None = None
) -> Array["lat", "k"]:
    return field.data @ basis if scale is None else (field.data @ basis).T


def test_checked_shares_names_across_arguments_and_result():
    height = weather().height
    np.testing.assert_allclose(
        project(height.T, np.ones((6, 2)), None)[:, 0], height.sum("lon"), rtol=1e-6
    )
    with pytest.raises(TypeError, match=r"'basis'.*'lon' is 5 here but 6 in the argument 'field'"):
        project(height, np.ones((5, 2)))
    with pytest.raises(ValueError, match=r"the result.*'lat' is 2 here but 4"):
        project(height, np.ones((6, 2)), 1.0)


def test_checked_looks_inside_containers_and_varargs():
    Row = Array["n"]

    @checked
    def gather(
        pair: "tuple[Row, int]", *rest: Row, other: "Unknown" = 0, **named: Row
    ) -> dict[str, list[Row]]:
        return {"all": [pair[0], *rest, *named.values()]}

    two, three = jnp.ones(2), jnp.ones(3)
    assert len(gather((two, 1), two, a=two)["all"]) == 3
    for call, words in (
        (lambda: gather((two, 1), three), r"'rest'\[0\]"),
        (lambda: gather((two, 1), a=three), r"\['a'\]"),
    ):
        with pytest.raises(ValueError, match=words):
            call()


def test_checked_under_jit_runs_only_while_tracing(monkeypatch):
    jitted, args = jax.jit(project), (weather().height, np.ones((6, 2)))
    first = jitted(*args)
    monkeypatch.setattr(Array, "_check", lambda *a, **k: pytest.fail("checked again"))
    np.testing.assert_array_equal(jitted(*args), first)
