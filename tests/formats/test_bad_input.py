import contextlib
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.objects import stored
from tests.samples import run_python, series
from xjax import io
from xjax._formats.protobuf_format import object_class

pytestmark = pytest.mark.thorough


def array(dtype="float32", shape=(2,), data=(1, 2)):
    return json.dumps({"xjax": 1, "kind": "array", "dtype": dtype, "shape": shape, "data": data})


def edited(change):
    tree = json.loads(io.to_json(series().to_dataset()))
    change(tree, {entry["name"]: entry for entry in tree["variables"]})
    return json.dumps(tree)


BAD_JSON = [
    ("[[1, 2], [3]]", r"At data\[1\]: .*ragged"),
    ("[[1, 2], [3, [4]]]", r"At data\[1\]\[1\]: .*ragged"),
    ('[1, "two"]', r"At data\[1\]: expected a number"),
    ("[3000000000]", "32 bits"),
    ('{"a": 1', r"At line 1, column 8"),
    ("", "not JSON"),
    (b'["caf\xe9"]', "At the encoding"),
    ('{"a": 1}', "expected xjax's JSON"),
    (array(shape=(3,)), r"At data: expected a list of 3 items"),
    (array(shape=(-1,)), r"At shape"),
    (array(dtype="object"), r"At dtype: the dtype 'object'"),
    (array(dtype="(9999,)f8"), r"At dtype"),
    (array(dtype="int8", data=(1, 200)), r"At data\[1\]: .*fits int8"),
    (array(dtype="int8", data=(1, 1.5)), r"At data\[1\]"),
    (array(data=(1, 1e39)), r"At data\[1\]: .*does not fit float32"),
    (array(dtype="<U1", data=("a", "bc")), r"At data\[1\]: expected text that fits"),
    (
        array(dtype="datetime64[ns]", data=("2020", "9999")),
        "(?i)out of (the range|bounds)|overflow",
    ),
    (array(dtype="datetime64[ns]", data=("2020", "now")), r"At data\[1\]"),
    (edited(lambda t, v: t.update(xjax=2)), "JSON format version 2.*Upgrade"),
    (
        edited(lambda t, v: v["t"]["values"]["$array"].update(shape=[2], data=[1, 2])),
        r"At variables\[\d\].*'x' has size",
    ),
    (edited(lambda t, v: v["t"]["values"]["$array"].update(data=[1])), r"\('t'\)\.values\.data"),
    (edited(lambda t, v: v["t"].update(dims=[])), r"\('t'\).*an axis for each"),
    (edited(lambda t, v: v["t"].update(name="x")), "used twice"),
    (edited(lambda t, v: v["t"].pop("name")), r"At variables\[\d\]: the key 'name' is missing"),
    (
        edited(lambda t, v: t.update(attrs={"a": {"$pickle": ""}})),
        r"At attrs\.a: '\$pickle' is not a known tag",
    ),
    (
        '{"data_vars": {"t": {"dims": ["x", "y"], "data": [[1], [2, 3]]}}}',
        r"At data_vars\['t'\]\.data\[1\]",
    ),
    ('{"dims": {"x": 2}, "data_vars": {"t": {"dims": ["x"], "data": [1]}}}', "At dims.*disagree"),
]


@pytest.mark.parametrize(("text", "words"), BAD_JSON, ids=range(len(BAD_JSON)))
def test_bad_json_gets_an_error_that_says_where(text, words):
    with pytest.raises(ValueError, match=words):
        io.from_json(text)


def dense(**fields):
    return object_class()(
        dense={"buffer": bytes(8), "shape": [2], "dtype": "<f4", **fields}
    ).SerializeToString()


BAD_PROTOBUF = [
    (dense()[:-3], "truncated"),
    (dense(buffer=bytes(7)), r"At dense.buffer: it has 7 bytes.*needs 8"),
    (dense(shape=[3]), r"At dense.buffer"),
    (dense(dtype="|O"), r"At dense.dtype"),
    (dense(dtype="<V2"), "docarray writes bfloat16"),
    (dense(dtype="|b1", buffer=b"\x00\x07"), "boolean"),
    (dense(dtype="<U1", buffer=b"\xff" * 8), "not Unicode"),
    (b"", "not a version"),
    (object_class()(version=7).SerializeToString(), "protobuf format version 7.*Upgrade"),
]


@pytest.mark.parametrize(("data", "words"), BAD_PROTOBUF, ids=range(len(BAD_PROTOBUF)))
def test_bad_protobuf_gets_an_error_that_says_where(data, words):
    with pytest.raises(ValueError, match=words):
        io.from_protobuf(data)


def test_every_truncation_of_a_labelled_message_is_refused():
    data = io.to_protobuf(series().to_dataset().assign(u=series()))
    for length in range(len(data)):
        with pytest.raises(ValueError):
            io.from_protobuf(data[:length])


HUGE = [
    (io.from_json, array(shape=(10**5, 10**5)), "max_"),
    (io.from_json, array(dtype="<U99999999", data=("", "")), "max_expansion"),
    (
        io.from_json,
        json.dumps({"dims": ["x"], "data": ["a" * 20000] + [""] * 20000}),
        "max_expansion",
    ),
    (io.from_json, "[" * 100000, "max_depth"),
    (io.from_protobuf, dense(shape=[2**30, 2**30]), "max_"),
]


@pytest.mark.parametrize(("read", "data", "words"), HUGE, ids=range(len(HUGE)))
def test_limits_are_checked_before_allocating(read, data, words):
    io.from_json("[1]")
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=words):
            read(data)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("write", "read"), [(io.to_json, io.from_json), (io.to_protobuf, io.from_protobuf)]
)
def test_limits_can_be_adjusted(write, read):
    data = write(series(nested=[[[[[[[[[[1]]]]]]]]]]))
    assert read(data, max_bytes=len(data), max_depth=20).attrs["nested"]
    for limit in ({"max_bytes": len(data) - 1}, {"max_depth": 9}):
        with pytest.raises(ValueError, match=next(iter(limit))):
            read(data, **limit)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
WORDS = st.sampled_from(
    [
        "data",
        "index",
        "stack",
        "level",
        "traced",
        "cell",
        "time",
        "DataArray",
        "Variable",
        "array",
        "<U3",
        "int8",
        "bool",
        "complex64",
        "datetime64[D]",
        "NaN",
        "UTC",
    ]
)
KEYS = st.sampled_from(
    [
        "$array",
        "$tuple",
        "$objects",
        "$zoned",
        "$dict",
        "$scalar",
        "$cftime",
        "dims",
        "data",
        "dtype",
        "shape",
    ]
)
JUNK = st.recursive(
    SCALARS | WORDS,
    lambda x: st.lists(x, max_size=3) | st.dictionaries(KEYS, x, max_size=2),
    max_leaves=5,
)
SEEDS = [
    io.to_json(stored()),
    io.to_json(np.ones((2, 2))),
    json.dumps(series().to_dataset().to_dict()),
    json.dumps(series().to_dict()),
]


def places(tree):
    for key in (
        range(len(tree)) if isinstance(tree, list) else tree if isinstance(tree, dict) else ()
    ):
        yield tree, key
        yield from places(tree[key])


def read_or_refuse(read, data):
    """Anything that is accepted must be whole enough to print and to write again."""
    try:
        result = read(data)
    except ValueError as error:
        assert str(error).startswith("At ")
    else:
        assert repr(result)
        with contextlib.suppress(ValueError):
            io.to_json(result)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(st.sampled_from(SEEDS), st.randoms(use_true_random=False), JUNK)
def test_damaged_json_is_read_or_refused_never_crashes(seed, random, junk):
    tree = json.loads(seed)
    container, key = random.choice(list(places(tree)))
    donor, other = random.choice(list(places(json.loads(seed))))
    container[key] = random.choice([junk, donor[other]])
    read_or_refuse(io.from_json, json.dumps(tree))


MESSAGES = [io.to_protobuf(stored()), io.to_protobuf(np.ones((2, 2)))]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(
    st.sampled_from(MESSAGES), st.randoms(use_true_random=False), st.binary(min_size=1, max_size=2)
)
def test_damaged_protobuf_is_read_or_refused_never_crashes(seed, random, junk):
    at = random.randrange(len(seed))
    read_or_refuse(io.from_protobuf, seed[:at] + junk + seed[at + len(junk) :])


def test_a_missing_extra_says_what_to_install():
    printed = run_python("""
        import sys
        for name in "orjson", "google.protobuf", "haiku", "pydantic", "pydantic_core":
            sys.modules[name] = None
        import numpy as np, xjax
        from xjax.typing import Array, checked
        @checked
        def same(a: Array[2]) -> Array[2]:
            return a
        for use in (xjax.io.to_json, xjax.io.to_protobuf, lambda a: xjax.haiku.vmap(same, "x")):
            try:
                use(same(np.ones(2)))
            except ImportError as error:
                print(error)
    """)
    assert [f"pip install {name}`" in printed for name in ("orjson", "protobuf", "dm-haiku")] == [
        True
    ] * 3
