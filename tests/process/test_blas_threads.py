"""BLAS gets its threads back, however the NumPy backend's calls end."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import threadpoolctl

from keraslite_numpy import blas


def counts():
    return {library.num_threads for library in blas._libraries()}


@pytest.fixture(autouse=True)
def _three_threads():
    if not blas._libraries() or blas.per_thread_libraries():
        pytest.skip("needs a BLAS with one limit for the whole process")
    with threadpoolctl.threadpool_limits(3, "blas"):
        yield


class Call:
    """A call on another thread, which lasts until `end`."""

    def __init__(self):
        began, self._may_end = threading.Event(), threading.Event()
        self._thread = threading.Thread(
            target=blas.serially, args=[lambda: (began.set(), self._may_end.wait(60))]
        )
        self._thread.start()
        assert began.wait(60)

    def end(self):
        self._may_end.set()
        self._thread.join()


def test_the_last_to_leave_restores_what_another_thread_limited():
    other = blas.serially(Call)
    assert counts() == {1}
    other.end()
    assert counts() == {3}


def test_other_threads_may_set_limits_afterwards():
    def limited():
        with threadpoolctl.threadpool_limits(2, "blas"):
            return counts()

    blas.serially(counts)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == {2}


def test_a_limit_that_the_user_sets_meanwhile_stays():
    blas.serially(threadpoolctl.threadpool_limits, 2, "blas")
    assert counts() == {2}


def test_an_error_restores_them():
    with pytest.raises(ZeroDivisionError):
        blas.serially(divmod, 1, 0)
    assert counts() == {3}


def test_ctrl_c_in_any_function_that_sets_or_restores_them():
    def interrupting(calls):
        def trace(*_):
            nonlocal calls
            if not (calls := calls - 1):
                raise KeyboardInterrupt

        return trace

    previous, interrupts = sys.gettrace(), 0
    while True:
        sys.settrace(interrupting(interrupts + 1))
        try:
            blas.serially(int)
            break
        except KeyboardInterrupt:
            interrupts += 1
        finally:
            sys.settrace(previous)
        assert counts() == {3}
        assert blas.serially(counts) == {1}
    assert interrupts > 10


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_call_gets_them_back():
    blas.serially(counts)
    other = Call()
    assert counts() == {1}
    if not (child := os.fork()):
        try:
            os._exit([counts(), blas.serially(counts), counts()] != [{3}, {1}, {3}])
        finally:
            os._exit(2)
    other.end()
    assert os.waitpid(child, 0)[1] == 0


def test_where_each_thread_has_its_own_limit_each_restores_it(monkeypatch):
    class Library(threading.local):
        num_threads = 4

        def set_num_threads(self, count):
            self.num_threads = count

    libraries = [Library()]
    monkeypatch.setattr(blas, "_libraries", lambda: libraries)
    monkeypatch.setattr(blas, "per_thread_libraries", lambda: libraries)
    other = Call()
    assert blas.serially(counts) == {1}
    assert counts() == {4}
    other.end()
