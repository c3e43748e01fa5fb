#!/bin/bash
# A job that needs nothing of an administrator: pip install the wheel into its
# environment, and let the first rank on each node start the daemon.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4

# Optional: a folder that all nodes share, so that later nodes fetch and do not compile.
export OPKILN_SHARED=${OPKILN_SHARED-$HOME/.cache/opkiln-shared}

srun opkiln run -- python3 "${1:-train.py}"
