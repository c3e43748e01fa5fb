"""Trains under torch.compile, and prints the losses and what torch's caches did, as JSON.

`gpt2` is a Hugging Face model with random weights, on each rank of torchrun. `mlp` is a smaller
model.
"""

import json
import os
import sys
import time

import torch
from torch._dynamo.utils import counters

compile_seconds = []


def timed_compile(function):
    began = time.perf_counter()
    compiled = torch.compile(function)
    compile_seconds.append(time.perf_counter() - began)
    return compiled


torch.manual_seed(0)
rank = int(os.environ.get("RANK", 0))
if sys.argv[1] == "gpt2":
    import transformers

    sizes = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 128, "n_positions": 32}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, use_cache=False)
    model = transformers.GPT2LMHeadModel(config)
    forward = timed_compile(model)
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        forward = torch.nn.parallel.DistributedDataParallel(forward)
    torch.manual_seed(rank)
    tokens = torch.randint(0, 128, (2, 16))

    def loss_of_step():
        return forward(tokens, labels=tokens).loss

else:
    layers = [torch.nn.Linear(32, 64), torch.nn.GELU(), torch.nn.LayerNorm(64)]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(64, 8))
    inputs = torch.randn(16, 32)
    forward = timed_compile(lambda x: model(x).square().mean())

    def loss_of_step():
        return forward(inputs)


optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
losses, seconds = [], []
for _ in range(3):
    began = time.perf_counter()
    loss = loss_of_step()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    seconds.append(time.perf_counter() - began)
    losses.append(loss.item())
misses = counters["inductor"]["fxgraph_cache_miss"]
report = {
    "rank": rank,
    "losses": losses,
    "first_step": compile_seconds[0] + seconds[0],
    "graph_misses": misses,
}
sys.stdout.flush()
os.write(1, f"{json.dumps(report)}\n".encode())
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
