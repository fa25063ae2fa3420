"""Sixteen float32 values as one numba value, so that kernels read as scalar Python and run as SIMD.

LLVM lowers the type to AVX-512, AVX2 or NEON. Arithmetic and comparisons work between lanes and
scalars; comparisons give masks, which combine with &, | and ~. Memory is a C-contiguous array or a
pointer, indexed by element as if it were flat, and **no bounds are checked**.

Without AVX-512 such a value takes several registers. A loop that would run out of them works on *parts* of
vectors, which `load_part` and `narrowed` give, and which have the same arithmetic.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic, models, overload, register_model

from eagles.maths.kernels import FAST_MATH, inlined

type Lanes = Any
type Mask = Any
type Memory = Any
type _Value = Any  # of llvmlite
type _Emit = Callable[..., _Value]

WIDTH = 16
PART = WIDTH if get_host_cpu_features().get("avx512f") else WIDTH // 2
LOG2_E = 1.4426950408889634

_INT, _FLOAT = ir.IntType(32), ir.FloatType()
_FLOATS, _INTS = ir.VectorType(_FLOAT, WIDTH), ir.VectorType(_INT, WIDTH)
_FLAGS = tuple(sorted(FAST_MATH.flags))


class _VectorType(types.Type):
    def __init__(self, is_mask: bool, width: int) -> None:
        super().__init__(f"{'mask' if is_mask else 'lanes'}{width}")
        self.is_mask, self.width = is_mask, width


def _stored_as(kind: _VectorType) -> Any:
    return ir.VectorType(ir.IntType(1) if kind.is_mask else _FLOAT, kind.width)


_LANES, _MASK, _PART = _VectorType(False, WIDTH), _VectorType(True, WIDTH), _VectorType(False, PART)
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _stored_as(kind)))


def _call(builder: Any, name: str, result: Any, *arguments: _Value) -> _Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _repeat(builder: Any, scalar: _Value, width: int = WIDTH) -> _Value:
    first = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, _INT(0))
    return _pick(builder, first, first, [0] * width)


def _pick(builder: Any, a: _Value, b: _Value, indices: Any) -> _Value:
    return builder.shuffle_vector(a, b, ir.VectorType(_INT, len(indices))(list(indices)))


def _lanewise(result: Any, emit: _Emit) -> Any:
    """A function of one to three vectors, for which scalars may stand."""

    def typed(*kinds: Any) -> Any:
        width = next((kind.width for kind in kinds if isinstance(kind, _VectorType)), WIDTH)

        def generate(context: Any, builder: Any, _: Any, values: Any) -> _Value:
            vectors = [
                value
                if isinstance(kind, _VectorType)
                else _repeat(builder, context.cast(builder, value, kind, types.float32), width)
                for value, kind in zip(values, kinds)
            ]
            return emit(builder, *vectors)

        sized = _VectorType(result.is_mask, width) if isinstance(result, _VectorType) else result
        return sized(*kinds), generate

    by_arity = (lambda _, a: typed(a), lambda _, a, b: typed(a, b), lambda _, a, b, c: typed(a, b, c))
    return intrinsic(prefer_literal=False)(by_arity[emit.__code__.co_argcount - 2])


def _binary_operator(names: str, result: Any, emit: _Emit) -> None:
    apply = _lanewise(result, emit)

    def choose(a: Any, b: Any) -> Any:
        if isinstance(a, _VectorType) or isinstance(b, _VectorType):
            return lambda a, b: apply(a, b)
        return None

    for name in names.split():
        overload(getattr(operator, name), strict=False, jit_options={"forceinline": True})(choose)


def _unary_operator(function: Any, kind: Any, emit: _Emit) -> None:
    apply = _lanewise(kind, emit)
    overload(function, jit_options={"forceinline": True})(
        lambda a: (lambda a: apply(a)) if isinstance(a, _VectorType) and a.is_mask == kind.is_mask else None
    )


def _float_function(name: str) -> _Emit:
    return lambda builder, a: _call(builder, f"llvm.{name}.v{a.type.count}f32", a.type, a)


def _comparison(symbol: str) -> _Emit:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


_binary_operator("add iadd", _LANES, lambda builder, a, b: builder.fadd(a, b, flags=_FLAGS))
_binary_operator("sub isub", _LANES, lambda builder, a, b: builder.fsub(a, b, flags=_FLAGS))
_binary_operator("mul imul", _LANES, lambda builder, a, b: builder.fmul(a, b, flags=_FLAGS))
_binary_operator("truediv", _LANES, lambda builder, a, b: builder.fdiv(a, b))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _binary_operator(_name, _MASK, _comparison(_symbol))  # all false for NaN
_binary_operator("and_ iand", _MASK, lambda builder, a, b: builder.and_(a, b))
_binary_operator("or_", _MASK, lambda builder, a, b: builder.or_(a, b))
_unary_operator(operator.invert, _MASK, lambda builder, a: builder.not_(a))
_unary_operator(operator.neg, _LANES, lambda builder, a: builder.fneg(a))
_unary_operator(abs, _LANES, _float_function("fabs"))

broadcast = _lanewise(_LANES, lambda _, scalar: scalar)
where = _lanewise(_LANES, lambda builder, mask, yes, no: builder.select(mask, yes, no))
sqrt = _lanewise(_LANES, _float_function("sqrt"))
floor = _lanewise(_LANES, _float_function("floor"))
ceil = _lanewise(_LANES, _float_function("ceil"))
nearest = _lanewise(_LANES, _float_function("roundeven"))  # ties to even, as torch.round
# Both give their second argument if either is NaN.
minimum = _lanewise(_LANES, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _lanewise(_LANES, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
# Bit k is lane k.
bits = _lanewise(
    types.int64,
    lambda builder, mask: builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64)),
)


def _fold(builder: Any, a: _Value, b: _Value) -> _Value:
    """The sums of neighbouring lanes: those of `a`, and then those of `b`."""
    return builder.fadd(*(_pick(builder, a, b, range(first, 2 * a.type.count, 2)) for first in (0, 1)))


@intrinsic
def narrowed(_: Any, vector: Any) -> Any:
    """The sum of its parts. Running sums that are kept so take fewer registers."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> _Value:
        parts = [_pick(builder, values[0], values[0], range(at, at + PART)) for at in range(0, WIDTH, PART)]
        return reduce(partial(builder.fadd, flags=_FLAGS), parts)

    return _PART(_LANES), generate


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """Lane k is the sum of the lanes of `vectors[k]`, for a tuple of up to sixteen vectors or parts."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> _Value:
        level = cgutils.unpack_tuple(builder, values[0])
        level += [level[0].type(None)] * (WIDTH - len(level))
        while len(level) * level[0].type.count > WIDTH:
            level = [_fold(builder, a, b) for a, b in zip(level[::2], level[1::2])]
        return _pick(builder, level[0], level[-1], range(WIDTH))

    return _LANES(vectors), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> _Value:
        folded = values[0]
        for _level in range(4):
            folded = _fold(builder, folded, folded)
        return builder.extract_element(folded, _INT(0))

    return types.float32(vector), generate


@intrinsic(prefer_literal=True)
def window(_: Any, low: Any, high: Any, start: Any) -> Any:
    """Sixteen consecutive values of `low` followed by `high`, from a constant `start`."""
    if not isinstance(start, types.IntegerLiteral):
        return None
    indices = range(start.literal_value, start.literal_value + WIDTH)
    return _LANES(low, high, start), lambda _, builder, __, values: _pick(
        builder, values[0], values[1], indices
    )


def _shifted_exponent(builder: Any, value: _Value, biased: _Value) -> _Value:
    integers = ir.VectorType(_INT, value.type.count)
    exponent = builder.shl(builder.bitcast(biased, integers), integers([23] * integers.count))
    return builder.bitcast(builder.add(builder.bitcast(value, integers), exponent), value.type)


def _exponent_of(builder: Any, value: _Value) -> _Value:
    biased = builder.lshr(builder.bitcast(value, _INTS), _INTS([23] * WIDTH))
    return builder.sitofp(builder.sub(biased, _INTS([127] * WIDTH)), _FLOATS)


# Adding this rounds a float32 to an integer, which is left in its low bits.
_ROUNDER = 1.5 * 2**23
_add_to_exponent = _lanewise(_LANES, _shifted_exponent)
_exponent = _lanewise(_LANES, _exponent_of)


@inlined
def times_power_of_two(value: Lanes, power: Lanes) -> Lanes:
    """For a whole `power`, and a value and result that are normal floats."""
    return _add_to_exponent(value, power + _ROUNDER)


@inlined
def exp2_in_range(x: Lanes) -> Lanes:
    """2^x to 3e-6 relative for |x| < 126, and any bits at all outside that."""
    rounded = x + _ROUNDER
    f = x - (rounded - _ROUNDER)
    fraction = 0.99999926 + f * (0.69312181 + f * (0.24024745 + f * (0.05591786 + f * 0.00957010)))
    return _add_to_exponent(fraction, rounded)


@inlined
def exp(x: Lanes) -> Lanes:
    """To about 1e-7 relative near zero. It saturates at 2^±125, and NaN gives NaN."""
    power = clamp(x * LOG2_E, -125.0, 125.0)
    whole = nearest(power)
    f = power - whole
    tail = 0.05550327 + f * (0.00961805 + f * (0.00134004 + f * 0.00015461))
    return (1.0 + f * (0.69314720 + f * (0.24022651 + f * tail))) * times_power_of_two(1.0, whole)


@inlined
def log2(x: Lanes) -> Lanes:
    """For positive normal floats."""
    whole = _exponent(x * 1.4142135)
    mantissa = times_power_of_two(x, -whole)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    ss = s * s
    return whole + s * (2 * LOG2_E) * (1.0 + ss * (1 / 3 + ss * (1 / 5 + ss * (1 / 7))))


@inlined
def clamp(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """NaN stays NaN."""
    return minimum(high, maximum(low, x))


@inlined
def is_finite(x: Lanes) -> Mask:
    return abs(x) < 3e38


@inlined
def finite_or_zero(x: Lanes) -> Lanes:
    return where(is_finite(x), x, 0.0)


def _pointer(context: Any, builder: Any, kind: Any, memory: _Value, offset: _Value) -> _Value:
    first = (
        context.make_array(kind)(context, builder, memory).data if isinstance(kind, types.Array) else memory
    )
    return builder.gep(first, [offset], inbounds=True)


def _access(result: Any, emit: _Emit, memory: Any, *others: Any) -> Any:
    """The signature and code of `emit(builder, pointer, *others)`, called as (memory, offset, *others)."""
    if isinstance(memory, types.Array) and memory.layout != "C":
        return None

    def generate(context: Any, builder: Any, _: Any, values: Any) -> _Value:
        value = emit(builder, _pointer(context, builder, memory, *values[:2]), *values[2:])
        return context.get_dummy_value() if result == types.none else value

    return result(memory, types.intp, *others), generate


def _of_floats(memory: Any) -> Any:
    if memory.dtype != types.float32:
        raise TypingError(f"lanes are float32, and this memory holds {memory.dtype}")
    return memory


def _as(builder: Any, pointer: _Value, kind: Any) -> _Value:
    return builder.bitcast(pointer, kind.as_pointer())


def _load(builder: Any, pointer: _Value, kind: Any = _FLOATS) -> _Value:
    return builder.load(_as(builder, pointer, kind), align=4, typ=kind)


def _store(builder: Any, pointer: _Value, value: _Value) -> None:
    builder.store(value, _as(builder, pointer, value.type), align=1)


def _first_lanes(builder: Any, count: _Value) -> _Value:
    return builder.icmp_signed("<", _INTS(list(range(WIDTH))), _repeat(builder, builder.trunc(count, _INT)))


@intrinsic
def address(_: Any, memory: Any, offset: Any) -> Any:
    """A pointer to that element."""
    return _access(types.CPointer(memory.dtype), lambda _, pointer: pointer, memory)


@intrinsic
def load(_: Any, memory: Any, offset: Any) -> Any:
    return _access(_LANES, _load, _of_floats(memory))


@intrinsic
def load_part(_: Any, memory: Any, offset: Any) -> Any:
    return _access(_PART, partial(_load, kind=_stored_as(_PART)), _of_floats(memory))


@intrinsic
def store(_: Any, memory: Any, offset: Any, value: Any) -> Any:
    return _access(types.none, _store, _of_floats(memory), value if value == _PART else _LANES)


@intrinsic
def load_integers(_: Any, memory: Any, offset: Any) -> Any:
    """From int32 memory."""

    def emit(builder: Any, pointer: _Value) -> _Value:
        return builder.sitofp(builder.bitcast(_load(builder, pointer), _INTS), _FLOATS)

    return _access(_LANES, emit, memory)


@intrinsic
def store_integers(_: Any, memory: Any, offset: Any, value: Any) -> Any:
    """To int32 memory."""

    def emit(builder: Any, pointer: _Value, value: _Value) -> None:
        _store(builder, pointer, builder.fptosi(value, _INTS))

    return _access(types.none, emit, memory, _LANES)


@intrinsic
def store_bytes(_: Any, memory: Any, offset: Any, word: Any) -> Any:
    """Writes the eight bytes of an int64, lowest first."""
    return _access(types.none, _store, memory, types.int64)


@intrinsic
def load_first(_: Any, memory: Any, offset: Any, count: Any) -> Any:
    """Reads only `count` float32 or uint8 values, at most sixteen. The other lanes are 0."""
    is_bytes = memory.dtype == types.uint8
    kind, name = (ir.VectorType(ir.IntType(8), WIDTH), "v16i8") if is_bytes else (_FLOATS, "v16f32")

    def emit(builder: Any, pointer: _Value, count: _Value) -> _Value:
        pointer, result = _as(builder, pointer, kind), cgutils.alloca_once(builder, kind)
        # Masked access is slow without AVX-512, so only a row's end pays for it.
        with builder.if_else(builder.icmp_signed(">=", count, count.type(WIDTH))) as (whole, part):
            with whole:
                builder.store(builder.load(pointer, align=1, typ=kind), result)
            with part:
                operands = pointer, _INT(1), _first_lanes(builder, count), kind(None)
                builder.store(_call(builder, f"llvm.masked.load.{name}.p0", kind, *operands), result)
        return builder.uitofp(builder.load(result), _FLOATS) if is_bytes else builder.load(result)

    return _access(_LANES, emit, memory if is_bytes else _of_floats(memory), types.intp)


@intrinsic
def store_first(_: Any, memory: Any, offset: Any, count: Any, value: Any) -> Any:
    """Writes only `count` values, at most sixteen."""

    def emit(builder: Any, pointer: _Value, count: _Value, value: _Value) -> None:
        with builder.if_else(builder.icmp_signed(">=", count, count.type(WIDTH))) as (whole, part):
            with whole:
                _store(builder, pointer, value)
            with part:
                operands = value, _as(builder, pointer, _FLOATS), _INT(1), _first_lanes(builder, count)
                _call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), *operands)

    return _access(types.none, emit, _of_floats(memory), types.intp, _LANES)


@intrinsic
def prefetch(_: Any, memory: Any, offset: Any) -> Any:
    def emit(builder: Any, pointer: _Value) -> None:
        for_reading, keep_close, as_data = _INT(0), _INT(3), _INT(1)
        pointer = _as(builder, pointer, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, keep_close, as_data)

    return _access(types.none, emit, memory)


@intrinsic
def transpose(_: Any, memory: Any, offset: Any) -> Any:
    """Transposes the 16 x 16 floats that start there, in place."""

    def emit(builder: Any, pointer: _Value) -> None:
        places = [builder.gep(pointer, [_INT(WIDTH * row)]) for row in range(WIDTH)]
        rows = [_load(builder, place) for place in places]
        for step in (1, 2, 4, 8):  # swaps the off-diagonal quarters of every square twice this wide
            upper = [WIDTH + k - step if k & step else k for k in range(WIDTH)]
            lower = [WIDTH + k if k & step else k + step for k in range(WIDTH)]
            rows = [
                _pick(builder, rows[row & ~step], rows[row | step], lower if row & step else upper)
                for row in range(WIDTH)
            ]
        for place, row in zip(places, rows):
            _store(builder, place, row)

    return _access(types.none, emit, memory)


@intrinsic
def first_lanes(_: Any, count: Any) -> Any:
    """The mask of lanes 0 to `count` - 1."""
    return _MASK(types.intp), lambda _, builder, __, values: _first_lanes(builder, values[0])


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic(prefer_literal=True)
def scratch(_: Any, vectors: Any, dtype: Any) -> Any:
    """A pointer to uninitialised stack memory for a constant number of 16-element vectors.

    It lasts until the calling function returns.
    """
    if not isinstance(vectors, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, *_: Any) -> _Value:
        with builder.goto_entry_block():
            memory = builder.alloca(context.get_data_type(dtype.dtype), vectors.literal_value * WIDTH)
        memory.align = 64
        return memory

    return types.CPointer(dtype.dtype)(vectors, dtype), generate
