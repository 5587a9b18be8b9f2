"""Work that the tests kill, interrupt and spread over processes.

Run as `python -m tests.runtime.worker MODE FOLDER [PORT COUNT INDEX]`.
"""

import gc
import re
import sys
import time
from pathlib import Path

import jax
import numpy as np
import optax

import ncjax
from ncjax.engines import compiled
from ncjax.engines.sweeps import groups
from ncjax.runtime import progress
from ncjax.storage import checkpoint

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
    seen, advance = set(), compiled.compiled_advance

    def spy(*arguments, **keywords):
        program = advance.lower(*arguments, **keywords).compile().as_text()
        for shapes in re.findall(
            r"= (.*?) (?:all-\w+|all-to-all|collective-permute|reduce-scatter)(?:-start)?\(", program
        ):
            seen.update(re.findall(r"\[([\d,]*)\]", shapes))
        return advance(*arguments, **keywords)

    compiled.compiled_advance = spy
    fit(mesh=jax.make_mesh((4,), ("members",)), epochs=1)
    return np.array(sorted(seen))


def under_jax_contexts():
    """Where a sweep's blocks ran under `default_device`, and fits and a sweep under `set_mesh`."""
    seen, train = set(), compiled.Compiled.train

    def spy(self, work, block, *rest, **named):
        seen.update(device.id for device in block.epoch.devices())
        return train(self, work, block, *rest, **named)

    def quick():
        recipe = ncjax.Recipe(member=MEMBER, epochs=1)
        return ncjax.sweep(jax.random.key(0), recipe, X, Y, [0.5], folds=3, engine="vmap").test_loss

    compiled.Compiled.train = spy
    with jax.default_device(jax.devices()[2]):
        plain = quick()
    compiled.Compiled.train, fits = train, []
    for axis in ("data", "members"):
        with jax.set_mesh(jax.make_mesh((4,), (axis,))):
            fits.append(fit(epochs=8))
            sweeps = [plain, quick()]
            ncjax.predict(ncjax.fit(jax.random.key(0), ncjax.Recipe(member=MEMBER, epochs=1), X, Y, 0.5), X)
    return {"used": list(seen), "fits in a mesh": fits, "sweeps": sweeps}


def networks_on_a_mesh():
    """How far each kind of network ends from its fit on one device."""
    from tests.networks.test_networks import NETWORKS, recipe_for

    def predictions(name, mesh):
        return ncjax.predict(ncjax.fit(KEY, recipe_for(name, epochs=2), X, Y, 0.5, mesh=mesh), X)

    mesh = jax.make_mesh((2, 2), ("members", "rows"))
    return [
        np.abs(np.subtract(predictions(name, None), np.asarray(predictions(name, mesh)))).max() for name in NETWORKS
    ]


def late_and_differing():
    """The refusal of a call that differs by process, and that one makes after Gloo's time-out of 30 s."""
    time.sleep(33 * jax.process_index())
    recipe = ncjax.Recipe(member=MEMBER, epochs=1)
    try:
        ncjax.sweep(jax.random.key(jax.process_index()), recipe, X, Y, [0.5])
    except ValueError as error:
        return str(error)


if __name__ == "__main__":
    mode, folder, *cluster = sys.argv[1:]
    gc.disable()  # the process is brief, and JAX keeps most of what it makes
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
    if mode in ("fit", "sweep"):  # a pause for each short chunk leaves time to be stopped, however fast the machine
        checkpoint.SAVE_SECONDS = progress.CHUNK_SECONDS = 0.02
        run = progress.Pace.run
        progress.Pace.run = lambda self, chunk: (time.sleep(0.05), run(self, chunk))[1]
    elif mode == "hosts":  # so that both processes save on the way, as the first one's clock says
        checkpoint.SAVE_SECONDS = progress.CHUNK_SECONDS = 0.02
    started, start = [], groups.Group.__init__
    groups.Group.__init__ = lambda self, name, *rest: (started.append(name), start(self, name, *rest))[1]
    if mode == "devices":
        jax.config.update("jax_num_cpu_devices", 4)
        results = {"fit": on_meshes(None, (4, 1), (1, 4), (2, 2)), "traffic": member_traffic(), "sweep": sweep()}
        results |= under_jax_contexts()
    elif mode == "networks":
        jax.config.update("jax_num_cpu_devices", 4)
        results = {"gaps": networks_on_a_mesh()}
    elif mode == "hosts":
        results = {"refusal": late_and_differing(), "fit": on_meshes(f"{folder}-fit", (2, 1)), "sweep": sweep(folder)}
    else:
        results = {mode: {"fit": fit, "sweep": sweep}[mode](folder)}
    np.savez(Path(f"{folder}-{jax.process_index()}.npz"), started=np.array(started, str), **results)
