"""The report's wording of the RPC types and users that match the growth."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from rusage_exporter.leak_report import document, plots
from rusage_exporter.leak_report.document import Block, Name, Text, joined
from rusage_exporter.leak_report.evidence import Evidence
from rusage_exporter.leak_report.prometheus import Values
from rusage_exporter.leak_report.suspects import Match, Ranking
from rusage_exporter.leak_report.user_names import UserNames
from rusage_exporter.text import rough_size

_ROWS = 5
_COLUMNS = ("Finding", "Calls in the leak", "Correlation", "Bytes per call", "Share of the leak")
_METHOD = (
    "This is a correlation, and no proof of cause. The calls of each RPC type and user are "
    "compared with the growth, after the job count and the load that all calls share are taken "
    "out. To test a suspect, pause those calls and see whether the growth pauses."
)


class Suspects:
    def __init__(self, evidence: Evidence, user_names: UserNames) -> None:
        self._evidence = evidence
        types, users = (r.matches if r else [] for r in (evidence.types, evidence.users))
        self._type_names = {match.name: Name(match.name) for match in types}
        self._user_names = {match.name: user_names.of(match.name) for match in users}

    @property
    def are_named(self) -> bool:
        return any(each and each.suspects for each in (self._evidence.types, self._evidence.users))

    def verdict(self) -> Text:
        types, users = self._evidence.types, self._evidence.users
        if self._evidence.leak is None:
            return ["No suspect is named."]
        if types is None and users is None:
            return ["There is too little data on RPCs to compare, so no suspect is named."]
        found: list[Text] = []
        if types and types.suspects:
            found.append(_listed(types, self._type_names))
        if users and users.suspects:
            found.append(["the calls of ", *_listed(users, self._user_names)])
        if not found:
            return ["Nothing stands out among the RPCs, so no suspect is named."]
        return ["The growth matches ", *joined(found, ", and "), ". That is a correlation."]

    def sections(self) -> Iterator[Block]:
        history, types, users = self._evidence.history, self._evidence.types, self._evidence.users
        if types or users:
            yield document.Heading(["What matches the growth"])
            yield document.Paragraph([_METHOD])
            yield from self._section("RPC type", types, history.calls_by_type, self._type_names)
            yield from self._section("user", users, history.calls_by_user, self._user_names)

    def _section(
        self,
        kind: str,
        ranking: Ranking | None,
        counters: Mapping[str, Values],
        names: Mapping[str, Name],
    ) -> Iterator[Block]:
        growth = self._evidence.growth
        if ranking is None or growth is None:
            yield document.Paragraph([f"There are no counts by {kind} to compare."])
            return
        if not ranking.suspects:
            # A table's first row would be read as an accusation, whatever stood above it.
            yield document.Paragraph([f"No {kind} stands out of {len(ranking.matches)} compared."])
            return
        others = [match for match in ranking.matches if not match.is_suspect]
        others.sort(key=lambda match: -(match.correlation or 0))
        shown = [*ranking.suspects, *others][:_ROWS]
        rows = [[[names[match.name]], *_cells(match)] for match in shown]
        yield document.Table((kind[0].upper() + kind[1:], *_COLUMNS), rows)
        if ranking.is_tied:
            yield document.Paragraph(["These suspects move together, and cannot be told apart."])
        if ranking.suspects[0].by_onset:
            yield document.Paragraph(
                [
                    "The calls began when the growth did, and there is no other evidence. "
                    "Bytes per call is the whole leak divided among them."
                ]
            )
        for match in ranking.suspects:
            name, price = names[match.name], match.bytes_per_call or 0
            yield plots.suspect(self._evidence, growth, name, counters[match.name], price)


def _listed(ranking: Ranking, names: Mapping[str, Name]) -> Text:
    texts: list[Text] = [
        [names[match.name], f" ({rough_size(match.bytes_per_call or 0)} a call)"]
        for match in ranking.suspects
    ]
    return joined(texts, " or " if ranking.is_tied else " and ")


def _cells(match: Match) -> list[Text]:
    """A price that the data cannot tell from nothing is left out."""
    correlation = "" if match.correlation is None else f"{match.correlation:.2f}"
    price = share = ""
    if match.is_suspect and match.bytes_per_call is not None:
        margin = "" if match.margin is None else f" ± {rough_size(match.margin)}"
        price = rough_size(match.bytes_per_call) + margin
        share = "" if match.share is None else f"{match.share:.0%}"
    finding = "suspect" if match.is_suspect else "for comparison"
    return [[cell] for cell in (finding, f"{match.calls:,.0f}", correlation, price, share)]
