"""A stand-in for CUDA, so that all else of the GPU's back end is tested on any machine.

Kernels are the same LLVM assembly, compiled for this processor and run one thread after another,
from the last to the first. Fresh memory is filled with a pattern, and copies must stay within it.
"""

import bisect
import ctypes
import re

import numpy as np

from fixtensor.engine.gpu import blas, driver, grid
from fixtensor.fixedpoint.formulas.cpu import jit
from fixtensor.fixedpoint.formulas.cpu.targets import machine_code, portable_target

_GRID = """
define void @{name}(i32 %blocks, ptr %parameter) {{
start:
  %words = load {words}, ptr %parameter
  %threads = mul i32 %blocks, {threads}
  br label %next
next:
  %left = phi i32 [%threads, %start], [%number, %next]
  %number = sub i32 %left, 1
  %block = udiv i32 %number, {threads}
  %place = urem i32 %number, {threads}
  call void @thread({words} %words, i32 %block, i32 %place)
  %is_done = icmp eq i32 %number, 0
  br i1 %is_done, label %done, label %next
done:
  ret void
}}
"""
_REGISTERS = {"ctaid": "%block", "tid": "%place"}


def for_this_processor(assembly):
    pattern = r'define ptx_kernel void @"(\w+)"\((\[\d+ x i64\]) (.*?)\)'
    whole, name, words, parameter = re.search(pattern, assembly).group(0, 1, 2, 3)
    head = f"define internal void @thread({words} {parameter}, i32 %block, i32 %place)"
    assembly = re.sub(
        r'call i32 @"llvm.nvvm.read.ptx.sreg.(\w+).x"\(\)',
        lambda call: f"add i32 {_REGISTERS[call[1]]}, 0",
        assembly.replace(whole, head),
    )
    return assembly + _GRID.format(name=name, words=words, threads=driver.THREADS_A_BLOCK)


class SimulatedGpu:
    name, cuda_version, has_fast_doubles = "a simulated GPU", "0", True

    def __init__(self):
        self.capacity = 4 << 30
        self._memories, self._addresses = {}, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    @property
    def used(self):
        return sum(map(len, self._memories.values()))

    def allocate(self, size):
        if size > self.capacity or (size > 1 << 16 and self.used + size > self.capacity):
            raise driver.too_little_memory(f"for {size} bytes")
        memory = np.full(size, 0xC3, np.uint8)
        self._memories[memory.ctypes.data] = memory
        bisect.insort(self._addresses, memory.ctypes.data)
        return memory.ctypes.data

    def free(self, address):
        self._addresses.remove(address)
        self._memories.pop(address)[:] = 0xC3

    def bytes_from(self, address, size=0):
        """The rest of the memory in which an address lies, which must have so many bytes."""
        start = self._addresses[bisect.bisect(self._addresses, address) - 1]
        rest = self._memories[start][address - start :]
        assert len(rest) >= size
        return rest

    def zero(self, address, size):
        self.bytes_from(address, size)[:size] = 0

    def upload(self, address, host, size):
        ctypes.memmove(self.bytes_from(address, size).ctypes.data, host, size)

    def download(self, host, address, size):
        ctypes.memmove(host, self.bytes_from(address, size).ctypes.data, size)

    def copy_rows(self, target, source, rows, size):
        a, b = (
            np.ndarray((rows, size), np.uint8, self.bytes_from(address), 0, (step, 1))
            for address, step in (target, source)
        )
        a[...] = b

    def assembled(self, assembly, *, is_optimized):
        return machine_code(for_this_processor(assembly), portable_target())

    def loaded(self, name, code):
        engine = jit._engine_for(code)
        call = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p)(
            engine.get_function_address(name)
        )

        def launch(blocks, parameter, _kept=engine):
            call(blocks, parameter)

        return launch

    def multiply(self, limb, sizes, a, b, sums, *, adds):
        """As cuBLAS does, whose conditions it asserts."""
        count, rows, columns, terms = sizes

        def stack(x, storage, shape):
            size, down = storage.itemsize, shape[x.is_transposed]
            assert x.column_step >= down and x.address % size == 0
            assert limb is not blas.BYTES or x.address % 16 == x.column_step % 16 == 0
            steps = (size, size * x.column_step)[:: -1 if x.is_transposed else 1]
            memory = self.bytes_from(x.address)
            return np.ndarray((count, *shape), storage, memory, 0, (size * x.matrix_step, *steps))

        assert not sums.is_transposed
        assert limb is not blas.BYTES or (a.is_transposed, b.is_transposed) == (1, 0)
        left, right = (
            stack(a, limb.storage, (rows, terms)),
            stack(b, limb.storage, (terms, columns)),
        )
        target = stack(sums, limb.sums, (rows, columns))
        with np.errstate(all="ignore"):  # a faulty launch may have left anything
            target[...] = left.astype(limb.sums) @ right.astype(limb.sums) + (target if adds else 0)


_ONLY = SimulatedGpu()  # loaded kernels hold it


def simulate(patch):
    """Have `device="cuda"` use the simulation, and return that."""
    patch.setattr(driver, "Gpu", lambda: _ONLY)
    patch.setattr(blas, "Blas", lambda: _ONLY)
    patch.setattr(grid, "ptx_of", str)
    forget_the_gpu()
    return _ONLY


def forget_the_gpu():
    for known in (driver.the_gpu, blas.the_blas, blas._check):
        known.cache_clear()
