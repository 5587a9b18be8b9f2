"""One sweep for a laptop, a GPU, several GPUs or a cluster: `python cluster_sweep.py CHECKPOINT_FOLDER`.

For several processes, set COORDINATOR to the first one's `host:port`, and SLURM_NTASKS and SLURM_PROCID. Under Slurm:

    #SBATCH --nodes=4 --ntasks-per-node=1 --requeue
    export COORDINATOR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1):29500
    srun python cluster_sweep.py "$HOME/work"
"""

import os
import sys

import jax
import numpy as np
from sklearn.preprocessing import StandardScaler

import ncjax

if "COORDINATOR" in os.environ:
    jax.config.update("jax_enable_preemption_service", False)  # or JAX swallows the scheduler's SIGTERM
    jax.distributed.initialize(
        os.environ["COORDINATOR"],
        num_processes=int(os.environ["SLURM_NTASKS"]),
        process_id=int(os.environ["SLURM_PROCID"]),
        cluster_detection_method="deactivate",
    )

x, y = ncjax.datasets.heart()
recipe = ncjax.Recipe(
    member=ncjax.MLP((8,), "tanh"), loss="cross_entropy", optimizer=ncjax.adamw(0.01, weight_decay=0), patience=10
)
result = ncjax.sweep(
    jax.random.key(0),
    recipe,
    x,
    y,
    np.linspace(0, 1, 6),
    trials=4,
    validation=0.2,
    preprocess=StandardScaler(),
    checkpoint=sys.argv[1],
)
if jax.process_index() == 0:  # every process has the whole result
    print(result)
    print("best λ:", result.best_strength())
