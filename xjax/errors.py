"""xjax's exceptions and warnings, to catch and to filter.

Where JAX or xarray raises an error, it keeps its type, and xjax adds the cause as a note.
"""

from xjax._base.errors import (
    DynamicSizeError,
    FormatError,
    IntegerOverflowError,
    LeakError,
    LeftJaxError,
    MismatchWarning,
    NotFiniteError,
    RecompileWarning,
    SpecError,
    UnsupportedError,
    XjaxError,
    XjaxWarning,
)

__all__ = [
    "DynamicSizeError",
    "FormatError",
    "IntegerOverflowError",
    "LeakError",
    "LeftJaxError",
    "MismatchWarning",
    "NotFiniteError",
    "RecompileWarning",
    "SpecError",
    "UnsupportedError",
    "XjaxError",
    "XjaxWarning",
]

# Tracebacks and pickles name a class by its module, which should be the public one.
for _name in __all__:
    globals()[_name].__module__ = __name__
