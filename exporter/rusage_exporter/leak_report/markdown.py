"""A report as Markdown, without its plots."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from rusage_exporter.leak_report import document
from rusage_exporter.leak_report.document import Block, Name, Text

_SAFE_AS_CODE = re.compile(r"[\w.:@/+$-]+")


def render(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_block, blocks))) + "\n"


def _block(block: Block) -> str:
    if isinstance(block, document.Title):
        return f"# {_text(block.text)}"
    if isinstance(block, document.Heading):
        return f"## {_text(block.text)}"
    if isinstance(block, document.Verdict):
        return f"**{_text(block.text)}**"
    if isinstance(block, document.Paragraph):
        return _text(block.text)
    if isinstance(block, document.Bullets):
        return "\n".join(f"- {_text(item)}" for item in block.items)
    if isinstance(block, document.Facts):
        return "\n".join(f"- **{name}:** {_text(text)}" for name, text in block.rows)
    if isinstance(block, document.Table):
        return _table([block.header, *([_text(cell) for cell in row] for row in block.rows)])
    return ""


def _table(rows: Sequence[Sequence[str]]) -> str:
    """Padded, since many trackers show Markdown as it is."""
    widths = [max(3, *map(len, column)) for column in zip(*rows)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in ruled)


def _text(text: Text) -> str:
    return "".join(_name(part.visible) if isinstance(part, Name) else part for part in text)


def _name(name: str) -> str:
    """Dialects disagree on backslashes and bars in code, but all read an entity as text."""
    if _SAFE_AS_CODE.fullmatch(name):
        return f"`{name}`"
    return "".join(c if c.isalnum() else f"&#{ord(c)};" for c in name)
