"""Run by kernels.py in a process that has a home. Prints each contest's medians as JSON."""

import torch
from opkiln.ops import scaled_masked_softmax

from tests.bench.timing import clocked, contest


def eager(x, mask, scale):
    return (x * scale).masked_fill(mask, -10000).softmax(-1)


def softmax(shape, dtype):
    x = torch.randn(shape, device="cuda", dtype=dtype)
    mask = torch.rand(shape[0], 1, *shape[2:], device="cuda") < 0.3
    leaf, change = x.clone().requires_grad_(), torch.randn_like(x)

    def repeated(call):
        def work():
            for _ in range(20):
                call()
            torch.cuda.synchronize()

        return clocked(work)

    torch.compiler.reset()
    functions = {
        "opkiln": scaled_masked_softmax,
        "torch": eager,
        "torch.compile": torch.compile(eager),
    }
    calls = {
        "forward": lambda function: function(x, mask, 0.125),
        "forward and backward": lambda function: torch.autograd.grad(
            function(leaf, mask, 0.125), leaf, change
        ),
    }
    for direction, call in calls.items():
        sides = {
            name: repeated(lambda call=call, function=function: call(function))
            for name, function in functions.items()
        }
        work = f"20 softmaxes of {list(shape)}, {dtype}, {direction}"
        contest(work, sides, 9, (["torch"], 2), (["torch.compile"], 1))
    copy = repeated(x.clone)
    print(f"note: 20 copies of that tensor take {min(copy() for _ in range(5)) * 1e3:.2f} ms")


if torch.cuda.is_available():
    print(f"note: on {torch.cuda.get_device_name()}, with torch {torch.__version__}")
    softmax((8, 16, 1024, 1024), torch.float16)
    softmax((2, 8, 1000, 4099), torch.float16)
    softmax((32, 12, 197, 197), torch.bfloat16)
    softmax((1, 8, 4096, 4096), torch.float32)
    softmax((2, 4, 128, 128), torch.bfloat16)
else:
    print("note: softmax is not measured, since there is no GPU")
