"""Follows metrics, labels and label values through a query, and names those that cannot exist.

A shape is the labels that a result's series can have, each with the values seen for it.
"""

import re

import promql_parser as promql

# Stands among a label's values when a query makes them up, so that any is possible.
ANY = object()
_KEEP_LABELS = ("topk", "bottomk")
# Only HTCondor's series have the first, and only nodes' the second. A sum may keep them in case.
_KEPT_IF_PRESENT = ("schedd", "node")


def merge(*shapes):
    merged = {}
    for shape in shapes:
        for label, values in shape.items():
            merged.setdefault(label, set()).update(values)
    return merged


def alternatives(pattern):
    """`a(b|c)|d` as `ab`, `ac` and `d`, so that a good name cannot cover for a misspelt one."""
    group = re.search(r"\(([^()]*\|[^()]*)\)", pattern)
    if group is None:
        return pattern.split("|")
    before, after = pattern[: group.start()], pattern[group.end() :]
    return [found for part in group[1].split("|") for found in alternatives(before + part + after)]


def _options(matcher):
    """Patterns that must each match something. A dashboard's variable can hold anything."""
    if matcher.value == "" or re.search(r"\$[\w{]", matcher.value):
        return []
    if matcher.op in (promql.MatchOp.Equal, promql.MatchOp.NotEqual):
        return [re.escape(matcher.value)]
    return list(filter(None, alternatives(matcher.value)))


class Query:
    """`metrics` is each known metric's shape."""

    def __init__(self, metrics, text):
        self._metrics, self.faults = metrics, []
        self.shape = self._follow(promql.parse(text))

    def expect(self, labels, where, shape=None):
        shape = self.shape if shape is None else shape
        self.faults += (f"no label {label} in {where}" for label in labels if label not in shape)

    def _follow(self, node):
        if isinstance(node, promql.VectorSelector):
            return self._select(node)
        if isinstance(node, promql.MatrixSelector):
            return self._select(node.vector_selector)
        if isinstance(node, promql.AggregateExpr):
            return self._aggregate(node)
        if isinstance(node, promql.BinaryExpr):
            return self._combine(node)
        if isinstance(node, promql.Call):
            return self._call(node)
        if isinstance(node, (promql.NumberLiteral, promql.StringLiteral)):
            return {}
        return self._follow(node.expr)

    def _select(self, node):
        matchers = node.matchers.matchers
        patterns = [node.name] if node.name else []
        patterns += (o for m in matchers if m.name == "__name__" for o in _options(m))
        shape = {}
        for pattern in patterns:
            names = [name for name in self._metrics if re.fullmatch(pattern, name)]
            if not names:
                self.faults.append(f"no metric {pattern}")
            shape = merge(shape, {"__name__": names}, *(self._metrics[name] for name in names))
        for matcher in matchers:
            self.expect([matcher.name], "|".join(patterns), shape)
            values = shape.get(matcher.name, {ANY})
            self.faults += (
                f"no {matcher.name}={option} in {'|'.join(patterns)}"
                for option in _options(matcher)
                if ANY not in values and not any(re.fullmatch(option, value) for value in values)
            )
        return shape

    def _aggregate(self, node):
        shape, operator = self._follow(node.expr), str(node.op)
        if node.param is not None:
            self._follow(node.param)
        labels = node.modifier.labels if node.modifier else []
        shape = merge(shape, {label: () for label in labels if label in _KEPT_IF_PRESENT})
        self.expect(labels, f"the operand of {operator}", shape)
        if operator in _KEEP_LABELS:
            return shape
        without = node.modifier is not None and node.modifier.type == promql.AggModifierType.Without
        return {label: values for label, values in shape.items() if (label in labels) != without}

    def _combine(self, node):
        left, right, operator = self._follow(node.lhs), self._follow(node.rhs), str(node.op)
        matching = node.modifier and node.modifier.matching
        labels = matching.labels if matching else []
        is_on = bool(matching) and matching.type == promql.LabelModifierType.Include
        for side in (left, right) if is_on else (merge(left, right),):
            self.expect(labels, f"an operand of {operator}", side)
        if operator == "or":
            return merge(left, right)
        if operator in ("and", "unless"):
            return left
        if node.modifier and node.modifier.card != promql.VectorMatchCardinality.OneToOne:
            is_left = node.modifier.card == promql.VectorMatchCardinality.ManyToOne
            many, one = (left, right) if is_left else (right, left)
            copied = _group_labels(node)
            self.expect(copied, f"the one side of {operator}", one)
            return merge(many, {label: one[label] for label in copied if label in one})
        return {k: values for k, values in (left or right).items() if (k in labels) == is_on}

    def _call(self, node):
        shapes, name = [self._follow(argument) for argument in node.args], node.func.name
        if name in ("label_replace", "label_join"):
            target, _, *rest = (argument.val for argument in node.args[1:])
            sources = rest[:1] if name == "label_replace" else rest
            self.expect(filter(None, sources), f"the operand of {name}", shapes[0])
            return merge(shapes[0], {target: {ANY}})
        return {} if name in ("scalar", "absent", "absent_over_time") else merge(*shapes)


def _group_labels(node):
    """The parser shows those of group_left and group_right only in its text."""
    text, left = ("".join(each.prettify().split()) for each in (node, node.lhs))
    return re.findall(
        r"\w+", re.search(r"group_(?:left|right)(\(.*?\))?", text[len(left) :])[1] or ""
    )
