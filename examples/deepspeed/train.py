"""A DeepSpeed job that knows nothing of opkiln.

opkiln run -- torchrun --nproc-per-node 8 train.py
"""

import json
import os
import sys

import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam


def main() -> None:
    torch.manual_seed(0)
    weights = torch.nn.Parameter(torch.randn(1003))
    reference = torch.nn.Parameter(weights.detach().clone())
    optimizer = DeepSpeedCPUAdam([weights], lr=0.01, adamw_mode=False)
    reference_optimizer = torch.optim.Adam([reference], lr=0.01)
    for _ in range(5):
        weights.grad = torch.randn(1003)
        reference.grad = weights.grad.clone()
        optimizer.step()
        reference_optimizer.step()
    report = {
        "rank": int(os.environ.get("RANK", "0")),
        "library": optimizer.ds_opt_adam.__file__,
        "distance_from_torch_adam": (weights - reference).abs().max().item(),
    }
    sys.stdout.write(json.dumps(report) + "\n")


if __name__ == "__main__":
    main()
