"""Run by kernels.py in a process that has a home. Prints each contest's medians as JSON."""

import json
import statistics
import subprocess
import sys
import time

import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam
from deepspeed.ops.op_builder import AsyncIOBuilder
from opkiln.ops import AsyncIO, CPUAdam, scaled_masked_softmax


def clocked(work):
    def measure():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return measure


def contest(work, sides, rounds, *targets):
    """`targets` are (peers, ratio). The first round warms up."""
    samples = [{name: measure() for name, measure in sides.items()} for _ in range(rounds + 1)][1:]
    seconds = {name: statistics.median(sample[name] for sample in samples) for name in sides}
    for peers, ratio in targets:
        print(
            json.dumps([work, {name: seconds[name] for name in ["opkiln", *peers]}, ratio]),
            flush=True,
        )


def adam(count, size, dtype, rounds, ratio):
    def stepper(kind, **options):
        parameters = [torch.nn.Parameter(torch.randn(size, dtype=dtype)) for _ in range(count)]
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        return clocked(kind(parameters, weight_decay=0.01, **options).step)

    sides = {
        "opkiln": stepper(CPUAdam),
        "DeepSpeed": stepper(DeepSpeedCPUAdam),
        "torch fused": stepper(torch.optim.AdamW, fused=True),
    }
    contest(
        f"Adam, {count:,} of {size:,}, {dtype}",
        sides,
        rounds,
        (["DeepSpeed", "torch fused"], ratio),
    )


def async_io(path, megabytes=1024, depth=32):
    ours, theirs = (
        AsyncIO(depth, 1 << 20),
        AsyncIOBuilder().load().aio_handle(1 << 20, depth, False, True, 1),
    )
    tensor = AsyncIO.empty(megabytes << 18).normal_()
    ours.write(tensor, path).wait()
    for verb in ("write", "read"):

        def fio(verb=verb):
            options = f"--name=t --rw={verb} --bs=1M --iodepth={depth} --size={megabytes}M --ioengine=libaio --direct=1 --output-format=json"
            report = json.loads(
                subprocess.check_output(["fio", f"--filename={path}", *options.split()])
            )
            return tensor.nbytes / report["jobs"][0][verb]["bw_bytes"]

        sides = {
            "opkiln": clocked(lambda verb=verb: getattr(ours, verb)(tensor, path).wait()),
            "fio": fio,
            "DeepSpeed": clocked(
                lambda verb=verb: getattr(theirs, f"sync_p{verb}")(tensor, path, 0)
            ),
        }
        contest(
            f"async_io, {verb} of {megabytes} MiB", sides, 7, (["fio"], 0.9), (["DeepSpeed"], 1)
        )


def softmax(shape):
    x = torch.randn(shape, device="cuda", dtype=torch.float16)
    mask = torch.rand(shape[0], 1, *shape[2:], device="cuda") < 0.3

    def eager(x, mask, scale):
        return (x * scale).masked_fill(mask, -10000).softmax(-1)

    def repeated(function):
        return clocked(
            lambda: ([function(x, mask, 0.125) for _ in range(20)], torch.cuda.synchronize())
        )

    sides = {
        "opkiln": repeated(scaled_masked_softmax),
        "torch": repeated(eager),
        "torch.compile": repeated(torch.compile(eager)),
    }
    contest(f"20 softmaxes of {list(shape)}", sides, 9, (["torch"], 2), (["torch.compile"], 1))


adam(1, 100_000_000, torch.float32, 9, 1.2)
left, right = torch.ones(100_000_000), torch.ones(100_000_000)
adding = statistics.median(clocked(lambda: left.add_(right))() for _ in range(9))
print(
    f"note: an in-place add moves {1.2 / adding:.0f} GB/s, at which that step takes {adding * 28 / 12 * 1e3:.1f} ms"
)
adam(1000, 4096, torch.float32, 31, 2)
adam(37, 1_000_003, torch.bfloat16, 9, 1)
async_io(sys.argv[1] + "/swap")
if torch.cuda.is_available():
    softmax((8, 16, 1024, 1024))
    softmax((2, 8, 1000, 4099))
else:
    print("note: softmax is not measured, since there is no GPU")
