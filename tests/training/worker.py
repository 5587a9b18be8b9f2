"""Work that the tests kill, interrupt and spread over processes: `worker.py MODE FOLDER [PORT COUNT INDEX]`."""

import re
import sys
import time
from pathlib import Path

import jax
import numpy as np
import optax

import ncjax
from ncjax.training import checkpoint, groups, host
from ncjax.training import fit as driver

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 3))
Y = np.sin(X[:, 0]) + 0.3 * RNG.normal(size=90)
KEY = np.zeros(2, np.uint32)  # jax.random.key would start the back end too soon
MEMBER, ADAM = ncjax.MLP((4,), "tanh"), optax.adam(2e-3)


def sweep(folder=None):
    recipe = ncjax.Recipe(member=MEMBER, n_members=2, optimizer=ADAM, epochs=100, batch_size=1, patience=10)
    result = ncjax.sweep(KEY, recipe, X, Y, [0, 0.5, 0.9], folds=9, trials=9, validation=0.2, checkpoint=folder)
    return np.stack([result.test_loss, result.best_epoch])


def fit(folder=None, mesh=None, epochs=300):
    recipe = ncjax.Recipe(member=MEMBER, n_members=5, optimizer=ADAM, epochs=epochs, batch_size=7)
    model = ncjax.fit(KEY, recipe, X, Y, 0.5, validation=(X[:11], Y[:11]), checkpoint=folder, mesh=mesh)
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves((model.params, model.history))])


def on_meshes(folder, *shapes):
    meshes = [jax.make_mesh(shape, ("members", "rows")) for shape in shapes]
    return np.stack([fit(folder and f"{folder}-{i}", mesh, epochs=8) for i, mesh in enumerate(meshes)])


def member_traffic():
    """The shapes that cross between devices in the compiled loop, when members are sharded."""
    seen, advance = set(), driver._advance

    def spy(*arguments, **keywords):
        program = advance.lower(*arguments, **keywords).compile().as_text()
        for shapes in re.findall(
            r"= (.*?) (?:all-\w+|all-to-all|collective-permute|reduce-scatter)(?:-start)?\(", program
        ):
            seen.update(re.findall(r"\[([\d,]*)\]", shapes))
        return advance(*arguments, **keywords)

    driver._advance = spy
    fit(mesh=jax.make_mesh((4,), ("members",)), epochs=1)
    return np.array(sorted(seen))


if __name__ == "__main__":
    mode, folder, *cluster = sys.argv[1:]
    checkpoint.SAVE_SECONDS = host.CHUNK_SECONDS = 0.02
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        jax.config.update("jax_enable_preemption_service", False)
        jax.distributed.initialize(
            address,
            int(cluster[1]),
            int(cluster[2]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    run = host.Pace.run  # a pause for each chunk leaves time to be stopped, however fast the machine
    host.Pace.run = lambda self, chunk: (time.sleep(0.05), run(self, chunk))[1]
    started, start = [], groups.Group.__init__
    groups.Group.__init__ = lambda self, name, *rest: (started.append(name), start(self, name, *rest))[1]
    if mode == "devices":
        jax.config.update("jax_num_cpu_devices", 4)
        results = {"fit": on_meshes(None, (4, 1), (1, 4), (2, 2)), "traffic": member_traffic(), "sweep": sweep()}
    elif mode == "hosts":
        results = {"fit": on_meshes(f"{folder}-fit", (2, 1)), "sweep": sweep(folder)}
    else:
        results = {mode: {"fit": fit, "sweep": sweep}[mode](folder)}
    np.savez(Path(f"{folder}-{jax.process_index()}.npz"), started=np.array(started, str), **results)
