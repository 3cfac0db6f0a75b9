"""Sixteen floats that compiled code handles as one value. numba does not vectorise loops this short by itself."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, own_type: Any) -> None:
        super().__init__(manager, own_type, _VECTOR)


_LANES = _Lanes()


def _spread(builder: Any, value: Any) -> Any:
    """A float stands for itself in every lane."""
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    offset = builder.mul(arguments[1], arguments[1].type(LANES))
    return builder.bitcast(builder.gep(array.data, [offset]), _VECTOR.as_pointer())


def _lanewise(emit: Callable[..., Any], *operands: Any) -> tuple[Any, Callable[..., Any]]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *(_spread(builder, argument) for argument in arguments))

    return _LANES(*(operand if operand == _LANES else types.float64 for operand in operands)), generate


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """A row of a contiguous array with one column for each lane."""
    return _LANES(array, types.intp), lambda *call: call[1].load(_address(*call), align=8, typ=_VECTOR)


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(_spread(builder, arguments[2]), _address(context, builder, signature, arguments), align=8)

    return types.void(array, types.intp, value if value == _LANES else types.float64), generate


@intrinsic
def times(_: Any, left: Any, right: Any) -> Any:
    return _lanewise(lambda builder, a, b: builder.fmul(a, b), left, right)


@intrinsic
def add_product(_: Any, total: Any, left: Any, right: Any) -> Any:
    def emit(builder: Any, total: Any, a: Any, b: Any) -> Any:
        return builder.fadd(total, builder.fmul(a, b, flags=["contract"]), flags=["contract"])

    return _lanewise(emit, total, left, right)


@intrinsic
def by_sign(_: Any, test: Any, positive: Any, other: Any) -> Any:
    def emit(builder: Any, test: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", test, _VECTOR(None)), a, b)

    return _lanewise(emit, test, positive, other)


@intrinsic
def all_zero(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros = builder.fcmp_unordered("!=", arguments[0], _VECTOR(None))
        return cgutils.is_null(builder, builder.bitcast(zeros, ir.IntType(LANES)))

    return types.boolean(_LANES), generate
