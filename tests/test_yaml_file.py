import contextlib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rusage_exporter.config import yaml_file
from rusage_exporter.config.yaml_file import YamlError


@pytest.fixture(params=["libyaml", "python"])
def either_parser(request, monkeypatch):
    if request.param == "python":
        monkeypatch.delattr(yaml, "CSafeLoader", raising=False)


def plain(value):
    if value.is_mapping:
        return {key: plain(inner) for key, inner in value.entries()}
    return [plain(item) for item in value.items()] if value.is_list else value.content


def parse(text):
    return plain(yaml_file.parse(text if isinstance(text, bytes) else text.encode(), "f.yml"))


def test_values_stay_as_typed(either_parser):
    text = "\ufeff---\r\n\r\na : [no, 1:30, 010, '5', 'null', ~]  \r\nb:\r\n---\r\n"
    assert parse(text) == {"a": ["no", "1:30", "010", "5", "null", None], "b": None}


def test_aliases_and_merges(either_parser):
    assert parse("a: &x {p: 1, q: 2}\nb: {q: 3, <<: *x}")["b"] == {"p": "1", "q": "3"}


def multiplying(line):
    lines = (f"k{n}: &k{n} " + line.replace("X", f"*k{n - 1}") for n in range(1, 40))
    return "\n".join(["k0: &k0 {a: b}", *lines])


REFUSED = {
    "size": ("#" * (yaml_file.MAX_BYTES + 1), "f.yml: larger than 4194304 bytes"),
    "nesting": ("[" * 33 + "]" * 33, "f.yml:1: nested more than 32 deep"),
    "endless nesting": ("[" * 100_000, "f.yml:1: .*nest"),
    "nesting by alias": (multiplying("[X]"), "f.yml:31: nested more than 32 deep"),
    "aliases": (multiplying("[X, X, X, X, X, X]"), "f.yml:6: aliases stand for more than 10000"),
    "merges": (multiplying("{<<: [X, X, X]}"), "aliases stand for more than 10000"),
    "long aliases": (f"a: &a {'x' * 200_000}\nb: [{'*a,' * 60}]", "f.yml:2: aliases stand for"),
    "loop": ("a: &a [*a]", "f.yml:1: an alias without an anchor"),
    "repeated": ("a: 1\n\na: 2", "f.yml:3: a is set twice"),
    "two documents": ("a: 1\n---\nb: 2", "f.yml:3: a second YAML document"),
    "tab": ("a:\n\tb: 1", "f.yml:2: not valid YAML: .*indent with spaces"),
    "pasted": ("a:\xa01\nb: 2", "f.yml:2: .*line 1 has a no-break space"),
    "fenced": ("```yaml\na: 1\n```", "f.yml:1: .*remove the lines with ```"),
    "latin-1": (b"a: 1\n# caf\xe9 noir\n", "f.yml:2: not valid YAML: .*save as UTF-8"),
    "escape": ('a: "\\UFFFFFFFF"', "not valid YAML"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_refused(either_parser, text, message):
    with pytest.raises(YamlError, match=message):
        parse(text)


KEYS = st.text("abc.-", min_size=1)
TREES = st.recursive(
    st.none() | st.text(),
    lambda t: st.lists(t, max_size=3) | st.dictionaries(KEYS, t, max_size=3),
    max_leaves=8,
)


@given(TREES)
def test_reads_what_the_library_writes(tree):
    assert parse(yaml.safe_dump(tree)) == tree


@given(st.text("ab:-?[]{},&*!|>'\"%#< \n\t\\"))
def test_raises_nothing_else(text):
    with contextlib.suppress(YamlError):
        parse(text)
