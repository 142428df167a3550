"""Random programs, compiled against eager: what a compiler's planning of buffers can get wrong."""

import pytest
from hypothesis import strategies as st

from tests.parity.programs import check_against_eager, programs
from tests.parity.running import for_all


@pytest.mark.parametrize(
    ("method", "constructs"),
    [("outputs", ("swap", "cond", "loop", "scan")), ("gradients", ("cond", "scan"))],
)
def test_compiled_equals_eager(method, constructs, backend):
    @for_all(st.tuples(programs(constructs), st.sampled_from([3, 1, 8])), baseline=60, others=4)
    def check(drawn):
        check_against_eager(method, *drawn)


@pytest.mark.parametrize("method", ["outputs", "gradients"])
def test_arrays_larger_than_a_cache_block(method):
    @for_all(programs(("cond", "scan")), baseline=10, others=10)
    def check(program):
        check_against_eager(method, program, side=270)
