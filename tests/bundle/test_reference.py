from scripts import write_reference


def test_reference_tables_match_the_code():
    for path, text in write_reference.pages().items():
        assert path.read_text() == text, f"{path.name} is out of date; run: make reference"
