"""Adds label matchers to the selectors of a PromQL expression."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence

from rusage_exporter.bundle.site import Selector

_STRING = r""" "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' | `[^`]*` """
_COMMENT = r"\#[^\n]*"
_BRACES = rf"""\{{ (?: {_STRING} | {_COMMENT}\n | [^}}"'`\#] )* \}}"""
_GAP = rf"(?: \s | {_COMMENT}\n )*"
_GROUPING = "by|without|on|ignoring|group_left|group_right"
_KEYWORDS = f"{_GROUPING}|and|or|unless|atan2|bool|offset|inf|nan"
# Whatever could be taken for a metric's name is matched first, and so passed over.
_TOKEN = re.compile(
    rf"""
    {_STRING} | {_COMMENT} | \[ [^\]]* \] | [0-9.][\w.]*
    | (?i: {_GROUPING} ) {_GAP} \( (?: {_COMMENT}\n | [^)\#] )* \)
    | (?i: {_KEYWORDS} ) (?! [\w:] )
    | [\w:]+ (?! [\w:] ) (?= {_GAP} (?: \( | (?i: by | without ) {_GAP} \( ) )
    | (?P<name> [\w:]+ ) (?P<braces> {_GAP} {_BRACES} )?
    | (?P<nameless> {_BRACES} )
    """,
    re.VERBOSE | re.ASCII,
)
_NAME_MATCHER = re.compile(rf"__name__ \s* =~? \s* ({_STRING})", re.VERBOSE)


def matcher(selector: Selector) -> str:
    label, values, negated = selector
    if len(values) == 1:
        operator, text = "!=" if negated else "=", values[0]
    else:
        operator = "!~" if negated else "=~"
        text = "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in values)
    return label + operator + json.dumps(text, ensure_ascii=False)


def restrict(expression: str, selectors: Sequence[Selector], is_raw: Callable[[str], bool]) -> str:
    """Only selectors of metrics whose name `is_raw` are changed."""
    added = ", ".join(map(matcher, selectors))

    def rewrite(token: re.Match[str]) -> str:
        name = token["name"]
        if token["nameless"]:
            named = _NAME_MATCHER.search(token["nameless"])
            name = named[1][1:-1] if named else ""
        if name is None or not added or not is_raw(name):
            return token[0]
        braces = (token["braces"] or token["nameless"] or "{}").strip()
        start = token[0].removesuffix(braces)
        # In front, where a trailing comma or comment makes no difference.
        own = braces[1:]
        return f"{start}{{{added}{', ' if own.strip() != '}' else ''}{own}"

    return _TOKEN.sub(rewrite, expression)
