"""Run by kernels.py in a process that has a home. Prints each contest's medians as JSON."""

import json
import statistics
import subprocess
import sys

import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam
from deepspeed.ops.op_builder import AsyncIOBuilder
from opkiln.ops import AsyncIO, CPUAdam

from tests.bench.timing import clocked, contest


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


adam(1, 100_000_000, torch.float32, 9, 1.2)
left, right = torch.ones(100_000_000), torch.ones(100_000_000)
adding = statistics.median(clocked(lambda: left.add_(right))() for _ in range(9))
print(
    f"note: an in-place add moves {1.2 / adding:.0f} GB/s, at which that step takes {adding * 28 / 12 * 1e3:.1f} ms"
)
adam(1000, 4096, torch.float32, 31, 2)
adam(37, 1_000_003, torch.bfloat16, 9, 1)
async_io(sys.argv[1] + "/swap")
