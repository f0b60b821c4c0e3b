"""A numba vector type of 16 float32 values, which LLVM maps to the CPU's SIMD registers.

numba vectorizes simple loops, but does not keep a block of accumulators in registers. These
functions work only inside compiled code. numba's cache does not detect changes to this file:
delete `__pycache__` after editing it.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial

VECTOR_WIDTH = 16

type Float32x16 = Any

_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)
_INT_VECTOR = ir.VectorType(ir.IntType(32), VECTOR_WIDTH)
_ROWS_TYPE = types.Array(types.float32, 2, "C", readonly=True)
# Adding this to a float leaves the nearest integer in its lowest bits.
_ROUNDING_OFFSET = np.float32(3 << 22)
_EXP2_POLYNOMIAL = Chebyshev.interpolate(np.exp2, 5, [-0.5, 0.5]).convert(kind=Polynomial)
_EXP2_COEFFICIENTS = tuple(_EXP2_POLYNOMIAL.coef[::-1].astype(np.float32))


class _VectorType(types.Type):
    pass


_VECTOR_TYPE = _VectorType("float32x16")
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _FLOAT_VECTOR)
)


def _define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Float32x16]:
    """Wrap `definition`, which maps argument types to a signature and a code generator."""
    return intrinsic(definition)


def _define_operator(function: Any, instruction: str) -> None:
    """Implement the binary operator `function` on vectors with an LLVM `instruction`."""

    def infer_type(left: Any, right: Any) -> Any:
        return _VECTOR_TYPE if left == right == _VECTOR_TYPE else None

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # `contract` allows a multiplication and an addition to become one fused instruction.
        return getattr(builder, instruction)(*arguments, flags=["contract"])

    type_callable(function)(lambda _: infer_type)
    lower_builtin(function, _VECTOR_TYPE, _VECTOR_TYPE)(generate_code)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


@_define_intrinsic
def load_row(_: Any, rows: Any, row: Any) -> Any:
    """Load a row of a C-ordered (n, VECTOR_WIDTH) array."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_row_pointer(context, builder, signature, arguments), align=4)

    return _VECTOR_TYPE(_ROWS_TYPE, types.intp), generate_code


@_define_intrinsic
def store_row(_: Any, rows: Any, row: Any, value: Any) -> Any:
    """Store `value` in a row of a C-ordered (n, VECTOR_WIDTH) array."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_row_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], pointer, align=4)

    return types.void(_ROWS_TYPE, types.intp, _VECTOR_TYPE), generate_code


@_define_intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.insert_element(_FLOAT_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(vector, vector, _INT_VECTOR(None))

    return _VECTOR_TYPE(types.float32), generate_code


@_define_intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """Return the maximum in each lane, or `right` where either value is NaN."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return _VECTOR_TYPE(_VECTOR_TYPE, _VECTOR_TYPE), generate_code


@_define_intrinsic
def _compute_power_of_two(_: Any, rounded: Any) -> Any:
    """Return 2ⁿ for `rounded = n + _ROUNDING_OFFSET`, or 0 at n = −127.

    It shifts n into the exponent bits.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], _INT_VECTOR)
        biased = builder.add(bits, _INT_VECTOR([127] * VECTOR_WIDTH))
        return builder.bitcast(builder.shl(biased, _INT_VECTOR([23] * VECTOR_WIDTH)), _FLOAT_VECTOR)

    return _VECTOR_TYPE(_VECTOR_TYPE), generate_code


@njit(inline="always")
def exp(x: Float32x16) -> Float32x16:
    """Return eˣ for x ≤ 0, to float32 precision. NaN propagates."""
    x = maximum(broadcast(-127), x * broadcast(1 / math.log(2)))
    rounded = x + broadcast(_ROUNDING_OFFSET)
    fraction = x - (rounded - broadcast(_ROUNDING_OFFSET))
    polynomial = broadcast(0)
    for coefficient in _EXP2_COEFFICIENTS:
        polynomial = polynomial * fraction + broadcast(coefficient)
    return polynomial * _compute_power_of_two(rounded)


def _get_row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _FLOAT_VECTOR.as_pointer()), [arguments[1]])
