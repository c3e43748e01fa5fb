"""What the jobs of the Triton tests and benchmarks import: kernels, and stand-ins for a GPU."""

import hashlib
import os
import time
from types import SimpleNamespace

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.compiler.compiler import make_backend

TARGET = GPUTarget("cuda", 80, 32)
Backend = type(make_backend(TARGET))


@triton.jit
def scale(out, factor: tl.constexpr, BLOCK: tl.constexpr):
    tl.static_assert(factor != 13, "unlucky")
    offsets = tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(out + offsets) * factor)


@triton.jit
def matmul(a, b, c, depth, SIDE: tl.constexpr, STEP: tl.constexpr, BIAS: tl.constexpr):
    rows = tl.arange(0, SIDE)
    steps = tl.arange(0, STEP)
    total = tl.zeros((SIDE, SIDE), tl.float32) + BIAS
    for start in range(0, depth, STEP):
        left = tl.load(a + rows[:, None] * depth + start + steps[None, :])
        right = tl.load(b + (start + steps[:, None]) * SIDE + rows[None, :])
        total += tl.dot(left, right)
    tl.store(c + rows[:, None] * SIDE + rows[None, :], total.to(tl.float16))


def compile_kernel(kernel, options=None, **constants):
    """Compiles for TARGET. A parameter is a pointer unless its name says that it is a number."""

    def kind(name):
        if name in constants:
            return "constexpr"
        if name.endswith(("stride", "n_cols", "depth")):
            return "i32"
        return "fp32" if name.endswith("multiplier") else "*fp16"

    source = ASTSource(kernel, {name: kind(name) for name in kernel.arg_names}, constants)
    return triton.compile(source, target=TARGET, options=options)


def cubin_digest(compiled):
    return hashlib.sha256(compiled.asm["cubin"]).hexdigest()


def compile_scale(factor=2, **options):
    return cubin_digest(compile_kernel(scale, options, factor=factor, BLOCK=64))


def import_liger():
    StandInDriver()  # Triton 3.3 asks for a driver when a tuned kernel is defined.
    if triton.__version__ < "3.4":
        # That Triton sets this LLVM option only at the end of a process's first compile, whose cubin
        # can therefore differ. Which kernel a rank compiles first is a matter of chance.
        arguments = ("nvptx64-nvidia-cuda", "sm_80", "", ["nvptx-short-ptr"], False, False)
        triton._C.libtriton.llvm.init_targets()
        triton._C.libtriton.llvm.translate_to_asm("", *arguments)
    from liger_kernel.ops import geglu, softmax, swiglu

    return geglu, softmax, swiglu


def compile_ligers():
    geglu, softmax, swiglu = import_liger()
    columns = {"n_cols": 1000, "BLOCK_SIZE": 1024}
    return [
        cubin_digest(compile_kernel(kernel, **constants))
        for kernel, constants in [
            (swiglu._swiglu_forward_kernel, columns),
            (swiglu._swiglu_backward_kernel, columns),
            (geglu._geglu_tanh_forward_kernel, columns),
            (softmax._softmax_single_block_forward_kernel, {"BLOCK_SIZE": 1024}),
            (softmax._softmax_single_block_backward_kernel, {"BLOCK_SIZE": 1024}),
        ]
    ]


def append_line(path, text=""):
    with open(path, "a") as file:
        file.write(f"{text}\n")


def await_file(path):
    while not os.path.exists(path):
        time.sleep(0.01)


def meet(path, ranks):
    """Returns when that many ranks have come here."""
    append_line(path)
    while os.path.getsize(path) < ranks:
        time.sleep(0.005)


def before_each_compile(action):
    make_ir = ASTSource.make_ir

    def make_ir_later(self, *args):
        action()
        return make_ir(self, *args)

    ASTSource.make_ir = make_ir_later


def replace_compile_by_wait(seconds):
    def make_cubin(module, metadata):
        time.sleep(seconds)
        metadata.update(name="scale", shared=0, cluster_dims=(1, 1, 1))
        return b"cubin"

    ASTSource.make_ir = lambda *args: ""
    Backend.add_stages = lambda self, stages, *args: stages.update(
        ttir=lambda module, metadata: module, cubin=make_cubin
    )


class Tensor:
    dtype = tl.float16

    def data_ptr(self):
        return 4096


class StandInDriver:
    """A GPU that runs nothing. Each launch is noted, and takes as long as its number of warps."""

    def __init__(self, model="Stand-in A100"):
        self.launches = []
        loaded = (1, 1, 32, 0) if triton.__version__ < "3.4" else (1, 1, 32, 0, 1024)
        self.utils = SimpleNamespace(
            load_binary=lambda *args: loaded,
            unload_module=lambda module: None,
            get_device_properties=lambda device: {"max_shared_mem": 1 << 20},
        )
        self.get_device_interface = lambda: SimpleNamespace(get_device_name=lambda device: model)
        self.get_current_target = lambda: TARGET
        self.get_current_device = self.get_current_stream = lambda *args: 0
        self.get_benchmarker = lambda: self.time_launch
        triton.runtime.driver.set_active(self)

    def launcher_cls(self, source, metadata):
        return lambda *args: self.launches.append(metadata.num_warps)

    def time_launch(self, launch, quantiles):
        launch()
        return [float(self.launches[-1])] * 3


def tuner(factors, **options):
    """The config of the last factor has the fewest warps, and so wins."""
    configs = [
        triton.Config({"factor": factor}, num_warps=1 if factor == factors[-1] else 4)
        for factor in factors
    ]
    return triton.autotune(configs, key=["BLOCK"], **options)(scale)


def tune(factors):
    kernel = tuner(factors)
    kernel[(1,)](Tensor(), BLOCK=64)
    return kernel.best_config.kwargs["factor"]


if log := os.environ.get("COMPILE_LOG"):
    before_each_compile(lambda: append_line(log, os.getpid()))
