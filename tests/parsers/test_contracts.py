import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.parsers.contracts import AWKWARD, CONTRACTS

ONCE_MISREAD = [
    ("proc", b"7 (a) S 1 7 7 0 -1 64" + b" 0" * 10 + b" 1 0 -1 0 0\n"),
    ("proc", b"Uid:\t" + b"9" * 61),
    ("host lists", b"n" * 300 + b"[1-9]"),
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1, exclude_max=True), st.sampled_from(AWKWARD) | st.binary(max_size=3)),
    min_size=1,
    max_size=4,
)


def tokens(sample):
    return re.findall(rb'(?s)"[^"\n]*"|[0-9]+|\w+|.', sample)


@pytest.mark.parametrize("name", CONTRACTS)
def test_the_samples_are_accepted(name):
    assert all(map(CONTRACTS[name].check, CONTRACTS[name].samples))


@pytest.mark.parametrize(("name", "raw"), ONCE_MISREAD, ids=lambda value: ascii(value)[:30])
def test_what_was_once_misread(name, raw):
    CONTRACTS[name].check(raw)


@pytest.mark.parametrize("name", CONTRACTS)
@given(data=st.data(), edits=EDITS)
def test_any_damage_gives_sane_values_or_a_refusal(name, data, edits):
    pieces = tokens(data.draw(st.sampled_from(CONTRACTS[name].samples)))
    for place, replacement in edits:
        pieces[int(place * len(pieces))] = replacement
    CONTRACTS[name].check(b"".join(pieces))
