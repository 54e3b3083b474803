"""Just enough on top of llvmlite, Numba's code generator, to write vector loops and call them without the GIL.

Kernels use generic LLVM vectors, which LLVM lowers to whatever the CPU has. One compiles in a few hundredths of a
second, so nothing is cached on disk.
"""

import functools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import llvmlite.binding as llvm
from llvmlite import ir

I32 = ir.IntType(32)
I64 = ir.IntType(64)
BYTES = ir.IntType(8).as_pointer()
INDICES = I32.as_pointer()
REAL = {4: ir.FloatType(), 8: ir.DoubleType()}

# ``kernel(arguments, first, last)`` works on that range of rows.
KERNEL = ir.FunctionType(ir.VoidType(), [I64.as_pointer(), I64, I64])

_ENGINES: list[llvm.ExecutionEngine] = []  # They own the machine code.
_LOCK = threading.Lock()


@functools.cache
def _cpu() -> tuple[str, str]:
    """The name and features of the CPU to compile for. Numba's variable overrides it here as it does there."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if name := os.environ.get("NUMBA_CPU_NAME"):
        return name, ""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def registers(itemsize: int) -> tuple[int, int]:
    """How many vector registers the CPU has, and how many numbers fit in one."""
    features = _cpu()[1].split(",")
    if "+avx512f" in features:
        return 32, 64 // itemsize
    return (32 if "+neon" in features else 16), (32 if "+avx" in features else 16) // itemsize


def padded(count: int) -> int:
    """The least power of two that holds so many."""
    return 1 << (count - 1).bit_length()


def describe_cpu() -> str:
    return f"{_cpu()[0]}, {registers(4)[1] * 32}-bit vectors"


class Builder(ir.IRBuilder):
    """Builds one function."""

    def __init__(self, signature: ir.FunctionType) -> None:
        super().__init__(ir.Function(ir.Module(), signature, "kernel").append_basic_block())

    def variable(self, kind: ir.Type, count: int | None = None) -> ir.Value:
        """Stack space. LLVM keeps it in registers where it can."""
        block = self.block
        self.position_at_start(self.function.entry_basic_block)
        slot = self.alloca(kind, count)
        self.position_at_end(block)
        return slot

    def zeroed(self, kind: ir.Type) -> ir.Value:
        """A variable that is set to zero here."""
        slot = self.variable(kind)
        self.store(kind(None), slot)
        return slot

    @contextmanager
    def loop(self, start: ir.Value | int, stop: ir.Value | int, step: int = 1) -> Iterator[ir.Value]:
        counter = self.variable(I64)
        self.store(_integer(start), counter)
        test, body, end = (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        index = self.load(counter)
        self.cbranch(self.icmp_signed("<", index, _integer(stop)), body, end)
        self.position_at_end(body)
        yield index
        self.store(self.add(index, I64(step)), counter)
        self.branch(test)
        self.position_at_end(end)

    def at(self, pointer: ir.Value, offset: ir.Value | int, stride: int = 1) -> ir.Value:
        return self.gep(pointer, [I64(offset * stride) if isinstance(offset, int) else self.mul(offset, I64(stride))])

    def index(self, pointer: ir.Value) -> ir.Value:
        """Read a 32-bit index, widened for address arithmetic."""
        return self.sext(self.load(pointer), I64)

    def minimum(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.select(self.icmp_signed("<", a, b), a, b)

    def read(self, pointer: ir.Value, vector: ir.VectorType) -> ir.Value:
        return self.load(self.bitcast(pointer, vector.as_pointer()), align=4)

    def write(self, value: ir.Value, pointer: ir.Value) -> None:
        self.store(value, self.bitcast(pointer, value.type.as_pointer()), align=4)

    def read_padded(self, pointer: ir.Value, count: int) -> ir.Value:
        """So many numbers, and then zeros up to a power of two. LLVM takes any other vector apart between blocks."""
        value = self.read(pointer, ir.VectorType(pointer.type.pointee, count))
        return self._resize(value, padded(count))

    def write_first(self, value: ir.Value, pointer: ir.Value, count: int) -> None:
        self.write(self._resize(value, count), pointer)

    def _resize(self, value: ir.Value, count: int) -> ir.Value:
        if count == value.type.count:
            return value
        lanes = [min(lane, value.type.count) for lane in range(count)]
        return self.shuffle_vector(value, value.type(None), ir.VectorType(I32, count)(lanes))

    def splat(self, scalar: ir.Value, vector: ir.VectorType) -> ir.Value:
        first = self.insert_element(vector(None), scalar, I32(0))
        return self.shuffle_vector(first, first, ir.VectorType(I32, vector.count)(None))

    def sum_of_products(self, pairs: Sequence[tuple[ir.Value, ir.Value]], total: ir.Value | None = None) -> ir.Value:
        for a, b in pairs:
            product = self.fmul(a, b, flags=["contract"])
            total = product if total is None else self.fadd(total, product, flags=["contract"])
        return total

    def sum_lanes(self, value: ir.Value) -> ir.Value:
        real = value.type.element
        name = f"llvm.vector.reduce.fadd.v{value.type.count}{real.intrinsic_name}"
        return self._intrinsic(name, real, [real(-0.0), value], fastmath=["reassoc"])

    def clear(self, pointer: ir.Value, size: ir.Value) -> None:
        """Write so many bytes of zeros."""
        arguments = [self.bitcast(pointer, BYTES), BYTES.pointee(0), size, ir.IntType(1)(0)]
        self._intrinsic("llvm.memset.p0.i64", ir.VoidType(), arguments)

    def prefetch(self, pointer: ir.Value, size: int) -> None:
        """Ask for ``size`` bytes ahead of their use. This never faults."""
        start = self.bitcast(pointer, BYTES)
        for offset in sorted({*range(0, size, 64), size - 1}):
            self._intrinsic("llvm.prefetch.p0", ir.VoidType(), [self.at(start, offset), I32(0), I32(3), I32(1)])

    def _intrinsic(self, name: str, result: ir.Type, args: list[ir.Value], **flags: list[str]) -> ir.Value:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, signature, name), args, **flags)

    def compile(self) -> int:
        """The address of the machine code."""
        self.ret_void()
        with _LOCK:
            name, features = _cpu()
            machine = llvm.Target.from_default_triple().create_target_machine(name, features, opt=2, jit=True)
            context = llvm.create_context()  # The global context is Numba's, under a lock that is not ours.
            module = llvm.parse_assembly(str(self.module), context)
            module.verify()
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.add_loop_rotate_pass()
            passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
            engine = llvm.create_mcjit_compiler(module, machine)
            engine.finalize_object()
            _ENGINES.append(engine)
        return engine.get_function_address("kernel")


class Kernel(Builder):
    """Builds a `KERNEL`, whose ``arguments`` have the given types: pointers, or `I64`."""

    def __init__(self, *types: ir.Type) -> None:
        super().__init__(KERNEL)
        fields, self.first, self.last = self.function.args
        values = [self.load(self.at(fields, place)) for place in range(len(types))]
        self.arguments = [
            value if kind == I64 else self.inttoptr(value, kind) for value, kind in zip(values, types, strict=True)
        ]


def _integer(value: ir.Value | int) -> ir.Value:
    return I64(value) if isinstance(value, int) else value
