"""A plugin for xarray's own tests, which puts all of xjax's rows to work."""

import pytest

import xjax
from xjax._dynamic.nodes import Scope

# While a scope is alive, the rows for dynamic labels act.
alive = Scope()


@pytest.fixture(autouse=True)
def after_traceable():
    """Its first call installs its rows, and none may leave a trace."""
    xjax.traceable(abs)(1)
