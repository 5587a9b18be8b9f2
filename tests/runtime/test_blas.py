import contextlib

from threadpoolctl import ThreadpoolController

from ncjax.runtime.blas import one_blas_thread


def test_fits_that_overlap_hold_the_limit_until_the_last_ends_and_then_restore_it():
    def threads():
        return {library["num_threads"] for library in blas.info()}

    blas, first, second = ThreadpoolController().select(user_api="blas"), contextlib.ExitStack(), contextlib.ExitStack()
    with blas.limit(limits=2):
        first.enter_context(one_blas_thread())
        second.enter_context(one_blas_thread())
        first.close()
        assert threads() == {1}
        second.close()
        assert threads() == {2}
