"""A report as one HTML page that needs no other file and runs no script."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from rusage_exporter.leak_report import document, plots
from rusage_exporter.leak_report.document import Block, Name, Text

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 920px; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word; }
h1 { font-size: 1.5em; }
h2 { font-size: 1.15em; margin-top: 1.8em; border-bottom: 1px solid #d5dae1; }
code { font: 0.92em ui-monospace, monospace; unicode-bidi: isolate; white-space: pre-wrap; }
.verdict { font-size: 1.1em; background: #f1f4f8; border-left: 4px solid #44546a; padding: 0.7em; }
.scroll, figure { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: 0.25em 1.2em 0.25em 0; }
th, .scroll td { white-space: nowrap; }
.scroll tr { border-bottom: 1px solid #e6e9ee; }
figure { margin: 1.4em 0; break-inside: avoid; }
figcaption { font-weight: 600; }
figcaption span { font-weight: 400; font-size: 0.9em; margin-left: 1.2em; display: inline-block; }
figcaption i { display: inline-block; width: 1.2em; margin: 0 0.4em 0.25em 0;
               border-top: 3px solid; }
svg { width: 100%; min-width: 600px; display: block; }
svg text { font-size: 12px; fill: #556070; }
svg path { fill: none; stroke: currentColor; stroke-width: 1.4; stroke-linejoin: round;
           stroke-linecap: round; }
svg rect { fill: currentColor; }
.grid { color: #e3e6eb; } .line0 { color: #0b62b0; } .line1 { color: #d55e00; }
.restart { color: #7a8494; } .upgrade { color: #8a3ffc; } .leak { color: #fdf1dc; }
svg .upgrade { stroke-dasharray: 5 4; }
figcaption .leak { border-top-width: 0.9em; margin-bottom: -0.1em; }
figcaption .restart, figcaption .upgrade { width: 0; height: 0.8em; border-top: 0;
                                           border-left: 2px solid; margin-bottom: 0; }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render(blocks: Sequence[Block]) -> str:
    title = next(block.text for block in blocks if isinstance(block, document.Title))
    plain = "".join(part.visible if isinstance(part, Name) else part for part in title)
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(plain)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
        *map(_block, blocks),
        "</body>\n</html>\n",
    ]
    return "\n".join(lines)


def _block(block: Block) -> str:
    if isinstance(block, document.Title):
        return _each("h1", [block.text])
    if isinstance(block, document.Heading):
        return _each("h2", [block.text])
    if isinstance(block, document.Verdict):
        return f'<p class="verdict">{_text(block.text)}</p>'
    if isinstance(block, document.Paragraph):
        return _each("p", [block.text])
    if isinstance(block, document.Bullets):
        return f"<ul>{_each('li', block.items)}</ul>"
    if isinstance(block, document.Facts):
        rows = (f"<tr>{_each('th', [[name]])}{_each('td', [t])}</tr>" for name, t in block.rows)
        return f"<table>{''.join(rows)}</table>"
    if isinstance(block, document.Table):
        header = _each("th", ([name] for name in block.header))
        body = "".join(f"<tr>{_each('td', row)}</tr>" for row in block.rows)
        return f'<div class="scroll"><table><tr>{header}</tr>{body}</table></div>'
    keys = "".join(f'<span><i class="{kind}"></i>{_text(t)}</span>' for kind, t in _legend(block))
    caption = f"<figcaption>{escape(block.caption)}{keys}</figcaption>"
    return f"<figure>{caption}{plots.draw(block)}</figure>"


def _legend(plot: document.Plot) -> Iterator[tuple[str, Text]]:
    yield from ((f"line{n}", line.label) for n, line in enumerate(plot.lines) if line.label)
    if plot.leak:
        yield "leak", ["leak"]
    if plot.restarts:
        yield "restart", ["restart"]
    if plot.upgrades:
        yield "upgrade", ["new version"]


def _each(tag: str, texts: Iterable[Text]) -> str:
    return "".join(f"<{tag}>{_text(text)}</{tag}>" for text in texts)


def _text(text: Text) -> str:
    return "".join(
        f"<code>{escape(part.visible)}</code>" if isinstance(part, Name) else escape(part)
        for part in text
    )
