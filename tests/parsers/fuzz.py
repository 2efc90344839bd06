"""Fuzzes one contract with atheris, which is no dependency of the project.

python -m tests.parsers.fuzz 'host lists' CORPUS_DIR -max_total_time=60
"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rusage_exporter"]):
    from tests.parsers.contracts import CONTRACTS


def main():
    program, name, corpus, *options = sys.argv
    contract = CONTRACTS[name]
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(contract.samples):
        Path(corpus, f"sample-{number}").write_bytes(sample)

    def check(raw):
        contract.check(raw)

    atheris.Setup([program, corpus, f"-artifact_prefix={corpus}/", "-timeout=10", *options], check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
