"""Explicit SIMD for numba kernels: a value that holds 16 neighbouring numbers of a row.

Left to itself, LLVM uses half the width of AVX-512 on Intel's processors, and checks before
each loop whether its arrays overlap. On rows of a few hundred numbers both cost much. On a
processor with narrower registers, LLVM splits each of these values among several.

Lanes take `+`, `-` and `*`, with other lanes or with a number. Nothing checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from zoo_builtin.kernels.numba_setup import Decorator

LANES = 16
_FLAGS = ("reassoc", "contract", "nsz")
"""Sums may be reordered, and fused with products."""

Typed = tuple[Any, Callable[..., Any]]
"""What numba asks of an intrinsic: its signature, and a function that writes its LLVM code."""
intrinsic: Decorator = extending.intrinsic


class LanesType(types.Type):  # type: ignore[misc]
    """numba's type of such a value."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@extending.register_model(LanesType)
class _LanesModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: LanesType) -> None:
        number = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(number, LANES))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """That of the lanes which the first three arguments name: a matrix, a row and a column."""
    kind = signature.args[0]
    matrix = context.make_array(kind)(context, builder, values[0])
    place = [context.cast(builder, values[k], signature.args[k], types.intp) for k in (1, 2)]
    first = cgutils.get_item_pointer(context, builder, kind, matrix, place)
    return builder.bitcast(first, context.get_value_type(LanesType(kind.dtype)).as_pointer())


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Typed:
    """`matrix[row, column : column + LANES]`, of a contiguous matrix."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return LanesType(matrix.dtype)(matrix, row, column), write


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Typed:
    """The inverse of `load`."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values), align=4)
        return context.get_dummy_value()

    return types.none(matrix, row, column, LanesType(matrix.dtype)), write


@intrinsic
def zeros(typing: Any, matrix: Any) -> Typed:
    """Lanes of zeros, of this matrix's type of number."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return LanesType(matrix.dtype)(matrix), write


@intrinsic
def total(typing: Any, lanes: Any) -> Typed:
    """The sum of the lanes."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number = values[0].type.element
        name = f"llvm.vector.reduce.fadd.v{LANES}f{lanes.dtype.bitwidth}"
        kind = ir.FunctionType(number, [number, values[0].type])
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(reduce, [number(0), values[0]], fastmath=_FLAGS)

    return lanes.dtype(lanes), write


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any, wanted: LanesType) -> Any:
    """Lanes as they are, and a number repeated in each lane."""
    if isinstance(kind, LanesType):
        return value
    empty, index = context.get_constant_null(wanted), ir.IntType(32)
    first = builder.insert_element(
        empty, context.cast(builder, value, kind, wanted.dtype), index(0)
    )
    return builder.shuffle_vector(first, empty, ir.VectorType(index, LANES)(None))


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    """Teach numba this operator on lanes, as this LLVM instruction."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Typed:
        result = left if isinstance(left, LanesType) else right

        def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = [
                _as_lanes(context, builder, value, kind, result)
                for value, kind in zip(values, signature.args, strict=True)
            ]
            return getattr(builder, instruction)(*operands, flags=_FLAGS)

        return result(left, right), write

    def choose(left: Any, right: Any) -> Any:
        def on_lanes(left: Any, right: Any) -> Any:
            return apply(left, right)

        return on_lanes if isinstance(left, LanesType) or isinstance(right, LanesType) else None

    extending.overload(operation, jit_options={"forceinline": True})(choose)


for _operation in (operator.add, operator.iadd):
    _define(_operation, "fadd")
for _operation in (operator.sub, operator.isub):
    _define(_operation, "fsub")
_define(operator.mul, "fmul")
