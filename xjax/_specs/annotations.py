"""The classes that stand in annotations."""

from collections.abc import Callable
from types import EllipsisType
from typing import Any, ClassVar, NoReturn

from xjax._specs.pydantic_fields import core_schema_of, json_schema_of
from xjax._specs.spec import Axis, Options, Sizes, Spec, check_array, check_dataset, check_labelled


class Annotation(type):
    """The type of `Array`, `DataArray`, `Dataset` and their subscripted forms."""

    spec: Any
    kind: str
    _check: Callable[..., Any]
    _parse: Callable[[tuple[Any, ...]], Any]

    def __getitem__(cls, key: object) -> "Annotation":
        if cls.__bases__ != (_Base,):
            raise TypeError(f"{cls.__name__} already has its brackets.")
        items = key if isinstance(key, tuple) else (key,)
        name = f"{cls.__name__}[{', '.join(map(_text, items)) or '()'}]"
        return Annotation(name, (cls,), {"spec": cls._parse(items), "__module__": cls.__module__})

    def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(f"{cls.__name__} is for annotations. Make values with jax.numpy or xarray.")

    def __repr__(cls) -> str:
        return cls.__name__

    def check(cls, value: object, sizes: Sizes, who: str, *, cast: bool = False) -> object:
        """`value` made to meet this annotation, or an error."""
        return cls._check(cls.spec, value, sizes, who, cast=cast)


def _text(item: object) -> str:
    if isinstance(item, slice):
        return f"{item.start!r}: {item.stop!r}"
    return "..." if item is ... else repr(item)


def _is_size(item: Any) -> bool:
    return hasattr(item, "__index__") and not isinstance(item, bool) and item >= 0


def _axis(item: Any) -> Axis | EllipsisType:
    if item is ...:
        return item
    if isinstance(item, str):
        return Axis(item, None)
    if _is_size(item):
        return Axis(None, int(item))
    if (
        isinstance(item, slice)
        and isinstance(item.start, str)
        and _is_size(item.stop)
        and item.step is None
    ):
        return Axis(item.start, int(item.stop))
    raise TypeError(f"An axis is a size, a name, `'name': size` or `...`, not {_text(item)}.")


def _spec(items: tuple[Any, ...]) -> Spec:
    if items and isinstance(items[-1], Options):
        return Spec(tuple(map(_axis, items[:-1])), items[-1])
    return Spec(tuple(map(_axis, items)))


class _Base(metaclass=Annotation):
    spec: ClassVar[Any] = Spec()

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> object:
        return core_schema_of(cls.check)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: object, handler: Any) -> dict[str, object]:
        return json_schema_of(cls.kind, cls.spec, handler.mode) | {"description": repr(cls)}


class Array(_Base):
    """A JAX array: `Array`, `Array[3, 224, 224]`, `Array[3, "x", "x"]` or `Array[3, ...]`.

    A repeated name means equal sizes. `Array[()]` is a scalar.
    """

    kind = "array"
    _check = staticmethod(check_array)

    @staticmethod
    def _parse(items: tuple[Any, ...]) -> Spec:
        spec = _spec(items)
        if spec.options.units is not None:
            raise TypeError("A bare array has no units. Use DataArray.")
        if spec.options.reshape and spec.fixed_shape is None:
            raise TypeError("Options(reshape=True) needs the size of every axis.")
        return spec


class DataArray(_Base):
    """An `xarray.DataArray`: `DataArray["time", "lat": 181, ...]`.

    Dims in another order are transposed by name. `...` stands for any other dims.
    """

    kind = "DataArray"
    _check = staticmethod(check_labelled)

    @staticmethod
    def _parse(items: tuple[Any, ...]) -> Spec:
        spec = _spec(items)
        names = [axis.name for axis in spec.axes if axis is not ...]
        if None in names or len(set(names)) < len(names) or spec.options.reshape:
            raise TypeError(
                "Each dim of a DataArray needs a name of its own, as in `'lat': 181`, and is "
                "never reshaped."
            )
        return spec


class Dataset(_Base):
    """An `xarray.Dataset` with at least these variables: `Dataset["t": DataArray["x"]]`."""

    kind = "Dataset"
    spec: ClassVar[Any] = {}
    _check = staticmethod(check_dataset)

    @staticmethod
    def _parse(items: tuple[Any, ...]) -> dict[Any, Spec]:
        if not all(
            isinstance(x, slice) and getattr(x.stop, "kind", None) == "DataArray" for x in items
        ):
            raise TypeError("Write a Dataset's variables as `'name': DataArray[...]`.")
        return {item.start: item.stop.spec for item in items}
