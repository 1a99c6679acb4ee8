"""NumPy's ufuncs and functions, run with jax.numpy.

A namesake in jax.numpy is no proof of the same meaning, so each is on a list that is keyed by
NumPy's own function object, and each entry is tested against NumPy. The rest is refused by name.
"""

from xjax._routing.numpy_api.functions import call_function
from xjax._routing.numpy_api.operands import jax_dtype, operand
from xjax._routing.numpy_api.ufunc_methods import call_ufunc_method
from xjax._routing.numpy_api.ufuncs import call_ufunc

__all__ = ["call_function", "call_ufunc", "call_ufunc_method", "jax_dtype", "operand"]
