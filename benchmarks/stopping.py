"""What repacking gains under early stopping, on two folds of the Phoneme experiment's `target` arm."""

from functools import partial

from benchmarks.harness import race, report


def phoneme(repack):
    from ncjax.engines.native.engine import Native
    from ncjax.studies.papers import phoneme
    from ncjax.studies.papers.common import Options

    if not repack:
        Native.round_batches = 2**40  # one round: a block then ends only when its last run does
    return lambda: phoneme.protocol("target", phoneme.TARGET_GAMMAS, 1.0, Options(), n_folds=2).test_loss.mean(), 1


def main():
    contenders = {"repacked": partial(phoneme, True), "not repacked": partial(phoneme, False)}
    report("Early stopping, compilation included", race(contenders, rounds=0))
