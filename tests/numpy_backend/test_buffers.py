"""The plan of a program's scratch memory."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from keraslite.backend.contract import Spec
from keraslite.backend.contract.memory import CACHE_LINE
from keraslite_numpy.buffers import Pool
from tests.support import examples


def held(pool, size):
    storage = pool.take(Spec((size,), np.dtype("uint8")))
    storage.readers += 1
    return storage


@examples(200)
@given(st.lists(st.tuples(st.integers(0, 1000), st.booleans()), max_size=60))
def test_live_blocks_never_overlap(actions):
    pool, live = Pool(), []
    for number, frees in actions:
        if frees and live:
            pool.release(live.pop(number % len(live)))
        else:
            live.append(held(pool, number))
            assert live[-1].size >= number
            assert live[-1].offset % CACHE_LINE == 0
        spans = sorted((x.offset, x.offset + x.size) for x in live)
        for (_, stop), (start, _) in itertools.pairwise([*spans, (pool.size, None)]):
            assert stop <= start


def test_freed_blocks_join_and_split():
    pool = Pool()
    first, second, third, _ = (held(pool, 640) for _ in range(4))
    for storage in (first, third, second):
        pool.release(storage)
    pool.release(held(pool, 3 * 640))
    assert [held(pool, 960).offset for _ in range(2)] == [0, 960]
    assert pool.size == 4 * 640
