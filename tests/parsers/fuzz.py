"""Fuzzes the contracts with atheris, which is no dependency of the project.

python -m tests.parsers.fuzz CORPUS_DIR --seconds 60 ['host lists' ...]
"""

import argparse
import multiprocessing
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rusage_exporter"]):
    from tests.parsers.contracts import AWKWARD, CONTRACTS


def fuzz(contract, corpus, seconds):
    corpus.mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(contract.samples):
        (corpus / f"sample-{number}").write_bytes(sample)
    words = corpus.with_suffix(".dict")
    escaped = ("".join(f"\\x{byte:02x}" for byte in word[:60]) for word in AWKWARD if word)
    words.write_text("".join(f'"{word}"\n' for word in escaped))
    options = [f"-max_total_time={seconds}", f"-dict={words}", f"-artifact_prefix={corpus}-"]

    def check(raw):
        contract.check(raw)

    atheris.Setup([sys.argv[0], str(corpus), "-timeout=10", *options], check)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("names", nargs="*", default=CONTRACTS)
    parser.add_argument("--seconds", type=int, default=60, help="For each contract.")
    arguments = parser.parse_intermixed_args()
    failed = []
    for name in arguments.names:
        print(f"== {name}", file=sys.stderr, flush=True)
        # The fuzzer ends its process.
        work = (CONTRACTS[name], arguments.corpus / name, arguments.seconds)
        child = multiprocessing.get_context("fork").Process(target=fuzz, args=work)
        child.start()
        child.join()
        failed += [name] if child.exitcode else []
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
