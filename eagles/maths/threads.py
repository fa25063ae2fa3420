"""One parallel loop for all kernels, which reaches their jobs through a pointer.

numba optimises a parallel loop's body several times over, so a loop for each would compile far more slowly.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = ir.IntType(64)
_JOB = ir.FunctionType(ir.VoidType(), [_WORD, _WORD])  # takes the address of its arguments, and its index


@numba.njit(parallel=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def spread(count: int, threads: int, job: tuple[int, int]) -> None:
    """Each thread takes the next of jobs 0 to `count` - 1 when it is free. `job` is from `bound`."""
    taken, (code, arguments) = np.zeros(1, np.int64), job
    for _thread in numba.prange(threads):
        index = _take(taken)
        while index < count:
            _call(code, arguments, index)
            index = _take(taken)


@intrinsic
def _take(_: Any, counter: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = context.make_array(counter)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", first, context.get_constant(numba.int64, 1), "monotonic")

    return numba.int64(counter), emit


@intrinsic
def bound(typing: Any, job: Any, arguments: Any) -> Any:
    """The addresses of `job(index, *arguments)` and of those arguments, good until the caller returns."""
    job_signature = typing.resolve_function_type(job, (numba.int64, *arguments), {})

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = cgutils.alloca_once_value(builder, values[1])
        function = ir.Function(builder.module, _JOB, builder.module.get_unique_name("job"))
        function.linkage = "internal"
        inner = ir.IRBuilder(function.append_basic_block())
        unpacked = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(function.args[0], stored.type)))
        compiled = job.dispatcher.overloads[job_signature.args]
        context.add_linking_libs([compiled.library])
        context.call_internal_no_propagate(
            inner, compiled.fndesc, job_signature, [function.args[1], *unpacked]
        )
        inner.ret_void()
        addresses = [builder.ptrtoint(pointer, _WORD) for pointer in (function, stored)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return numba.types.UniTuple(numba.int64, 2)(job, arguments), emit


@intrinsic
def _call(_: Any, code: Any, arguments: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.call(builder.inttoptr(values[0], _JOB.as_pointer()), values[1:])

    return numba.void(code, arguments, index), emit
