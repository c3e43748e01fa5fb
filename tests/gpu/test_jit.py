"""Triton and torch.compile under `opkiln run`, with kernels that are launched."""

import os
import sys

from tests.harness import write
from tests.jit import Stack, counts, value_of

OWN = Stack(sys.executable, os.environ.get("PYTHONPATH", ""))
TUNED = """
import json, torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 2**n}) for n in range(6, 12)], key=["size"])
@triton.jit
def double(source, target, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + offsets, 2 * tl.load(source + offsets, offsets < size), offsets < size)

x = torch.randn(100_003, device="cuda")
y = torch.empty_like(x)
double[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x))
print(json.dumps([torch.equal(y, 2 * x), double.best_config.kwargs]))
"""
COMPILED = """
import json, torch
from torch._dynamo.utils import counters

torch.manual_seed(0)
layers = [torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.LayerNorm(512)]
model = torch.nn.Sequential(*layers).cuda()
x = torch.randn(1024, 256, device="cuda")
loss = torch.compile(lambda x: model(x).sin().sum(-1).square().mean())(x)
loss.backward()
torch.testing.assert_close(loss, model(x).sin().sum(-1).square().mean(), rtol=1e-3, atol=1e-3)
print(json.dumps(counters["inductor"]["fxgraph_cache_miss"]))
"""


def on_two_nodes(tmp, make_node, program):
    nodes = [make_node(tmp / name) for name in ("first", "second")]
    env = {"OPKILN_SHARED": tmp / "tier", "TRITON_CACHE_AUTOTUNING": 1}
    path = write(tmp / "job.py", program)
    return nodes, [value_of(OWN.start(node, path, env=env)) for node in nodes]


def test_a_second_node_runs_a_tuned_kernel_without_compiling_or_tuning(tmp, make_node):
    (first, second), results = on_two_nodes(tmp, make_node, TUNED)
    assert results[0] == results[1]
    assert results[0][0]
    assert counts(first, "triton")["compiled"] == 6
    assert counts(second, "triton") == counts(second, "triton-tuning") == {"fetched": 1}
    assert (first.compiles() > 0, second.compiles()) == (True, 0)


def test_a_second_node_runs_a_compiled_model_without_compiling(tmp, make_node):
    (first, second), misses = on_two_nodes(tmp, make_node, COMPILED)
    assert misses == [2, 0]
    assert counts(first, "triton")["compiled"] > 0
    assert "compiled" not in counts(second, "triton")
    assert second.compiles() == 0
