"""The first few histories of the benchmark."""

from tests.benchmarks.leak_suspects import FIRST_SEED, score


def test_the_culprit_ranks_first():
    totals = score("rpc", range(FIRST_SEED, FIRST_SEED + 10))
    assert totals["the culprit ranks first"] >= 9
    assert totals["an innocent type is named"] == 0


def test_a_leak_that_is_tied_to_no_rpc_names_no_suspect():
    totals = score("untied", range(FIRST_SEED, FIRST_SEED + 4))
    assert totals["reported as a leak"] >= 3
    assert totals["a suspect is named"] == 0
