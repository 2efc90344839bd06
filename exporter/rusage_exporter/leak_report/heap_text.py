"""The report's wording of the heap scans, and of the calls that match the lost blocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rusage_exporter.leak_report import document
from rusage_exporter.leak_report.block_match import FEWEST_BLOCKS, Basis, BlockMatch
from rusage_exporter.leak_report.callers import Callers
from rusage_exporter.leak_report.document import Block, Name, Text, joined
from rusage_exporter.leak_report.evidence import Evidence
from rusage_exporter.leak_report.growth import MIN_BYTES
from rusage_exporter.leak_report.scans import MIN_LOST_BYTES, Heap, Kind, Scan
from rusage_exporter.leak_report.user_names import UserNames
from rusage_exporter.text import counted, rough_duration, rough_size, utc_time

_MAX_NAMED, _ROWS, _MAX_SCANS = 3, 5, 8
_STALE_SECONDS = 3600
_METHOD = (
    "A block is lost if nothing in the daemon points to it, so it can never be freed. The counts "
    "are a lower bound, and estimates where a scan sampled. The blocks lost from scan to scan are "
    "compared with the calls of each RPC type in that time. To test a match, pause those calls and "
    "see whether the loss pauses."
)


class HeapText:
    def __init__(self, evidence: Evidence, heap: Heap, until: float, users: UserNames) -> None:
        self._evidence, self._heap, self._users = evidence, heap, users
        self._last = heap.scans[-1]
        self._is_stale = until - self._last.time > _STALE_SECONDS
        # A restart frees what was lost, and does not undo the finding.
        self._with_loss = [scan for scan in heap.scans if scan.lost >= MIN_LOST_BYTES]
        self.has_lost = heap.loss is not None or bool(self._with_loss)
        saw_growth = any(_grown_by(evidence, scan) >= MIN_BYTES for scan in heap.scans)
        self.doubts_a_leak = saw_growth and not self.has_lost

    def verdict(self) -> Text:
        loss, last = self._heap.loss, self._last
        if not self.has_lost:
            return ["The heap scans find next to nothing lost."] if self.doubts_a_leak else []
        if loss is None:
            scan = self._with_loss[-1]
            which = "last heap scan" if scan is last else f"heap scan of {utc_time(scan.time)}"
            found = f"The {which} found {rough_size(scan.lost)} lost"
            if scan is not last:
                return [found, *_mostly(scan), "."]
            rise = "no rise shows" if self._heap.stretches else "a rate takes another scan"
            return [found, *_mostly(last), f"; {rise}."]
        rate = f"{rough_size(loss.rate * 3600)} an hour"
        if not loss.ongoing:
            lead = f"The heap lost {rate} until about {utc_time(loss.end)}"
        elif self._is_stale:
            lead = f"When last scanned, at {utc_time(last.time)}, the heap lost {rate}"
        else:
            lead = f"The heap loses {rate}"
        if not self._evidence.block_matches:
            worst = max(self._heap.scans, key=lambda scan: scan.lost)
            return [lead, *_mostly(worst), "."]
        return [lead, *self._finding(self._evidence.block_matches[0])]

    def _finding(self, found: BlockMatch) -> Text:
        matches, block = found.matches, _block(found.kind)
        if not matches:
            return [", mostly in ", *_blocks(found.kind), ". No RPC type matches their number."]
        if len(matches) > _MAX_NAMED:
            many = f". The match is ambiguous: {len(matches)} RPC types fit their number."
            return [", mostly in ", *_blocks(found.kind), many]
        calls: list[Text] = []
        for each in matches:
            if each.basis is Basis.PROPORTION:
                amount: Text = [f"about {_ratio(found.blocks / each.calls, 2)}"]
                amount = amount if calls else [*_blocks(found.kind), ", ", *amount]
            else:
                amount = ["one ", *block] if not calls else ["one"]
            extra = " above its usual rate" if each.basis is Basis.EXTRA else ""
            calls.append([*amount, " for each ", Name(each.name), extra])
        text = [": ", *joined(calls, ", or ")]
        if len(matches) > 1:
            return [*text, ". The match is ambiguous: the counts cannot tell these apart."]
        caveat = " The pace was even, so that rests on the totals alone." if found.is_even else ""
        return [*text, *self._by_whom(found.callers), f".{caveat}"]

    def _by_whom(self, callers: Callers | None) -> Text:
        if callers is None:
            return []
        shown = callers.likely or callers.able
        if not 0 < len(shown) <= _MAX_NAMED:
            return ["; the counts do not say by whom"]
        each_name = [[self._users.of(each.name)] for each in shown]
        if not callers.likely:
            names = joined(each_name, " and ")
            return ["; the counts do not say by whom, though ", *names, " made enough calls"]
        names = joined(each_name, " or ")
        if len(callers.likely) > 1:
            return ["; the counts cannot tell whether by ", *names]
        return [", " if callers.is_certain else ", probably ", "most of them by ", *names]

    def facts(self) -> Iterator[tuple[str, Text]]:
        last, loss = self._last, self._heap.loss
        when = f"at the last scan, {utc_time(last.time)}"
        text = f"{rough_size(last.lost)} {when}"
        if loss:
            lasted = rough_duration(loss.end - loss.start)
            text += f"; {rough_size(loss.size)} in the {lasted} from {utc_time(loss.start)}"
        yield "Heap lost", [text]
        if last.live is not None:
            yield "Heap live", [f"{rough_size(last.live)} at that scan, the lost included"]

    def sections(self) -> Iterator[Block]:
        if not self.has_lost:
            return
        yield document.Heading(["Lost blocks"])
        yield document.Paragraph([_METHOD])
        scans = self._heap.scans
        if len(scans) > _MAX_SCANS:
            yield document.Paragraph([f"The last {_MAX_SCANS} of {len(scans):,} scans."])
        header = ("Scan", "Live", "Lost", "Lost blocks")
        yield document.Table(header, [_scan_row(scan) for scan in scans[-_MAX_SCANS:]])
        for found in self._evidence.block_matches:
            yield from self._comparison(found)
        if self._heap.loss and not self._evidence.block_matches:
            needs = (
                f"{FEWEST_BLOCKS} blocks of one size, lost while this daemon's RPCs were counted"
            )
            yield document.Paragraph([f"No RPC type was compared. That takes {needs}."])

    def _comparison(self, found: BlockMatch) -> Iterator[Block]:
        during = counted(found.stretches, "interval")
        lead = [f"In {during} with RPC counts, {found.blocks:,.0f} blocks ", *_sized(found.kind)]
        if not found.matches:
            text = [*lead, f" were lost. None of {len(found.candidates)} RPC types matches."]
            for near in found.near_misses[:1]:
                ratio = _ratio(found.blocks / near.calls)
                text += [" The nearest is ", Name(near.name), f", at {ratio} blocks a call."]
            yield document.Paragraph(text)
            return
        yield document.Paragraph([*lead, " were lost."])
        others = [each for each in found.candidates if not each.basis]
        rows: list[Sequence[Text]] = [
            [
                [Name(each.name)],
                [each.basis.value if each.basis else "for comparison"],
                [f"{each.calls:,.0f}"],
                [_ratio(found.blocks / each.calls)],
            ]
            for each in [*found.matches, *others][: max(_ROWS, len(found.matches))]
        ]
        yield document.Table(("RPC type", "Finding", "Calls", "Blocks per call"), rows)
        yield document.Paragraph(self._callers(found))

    def _callers(self, found: BlockMatch) -> Text:
        callers = found.callers
        if callers is None:
            return ["There are no counts by user for that time."]
        lead = "Slurm counts calls by type and by user, but not by both. "
        if not callers.able:
            return [lead, "No one user made enough calls to have made most of these."]
        shown = [*callers.likely, *(c for c in callers.able if c not in callers.likely)][:_ROWS]
        names = joined([[self._users.of(c.name), f" ({c.calls:,.0f})"] for c in shown], ", ")
        if callers.is_certain and len(found.matches) == 1:
            user = self._users.of(shown[0].name)
            return [
                lead,
                "But all users other than ",
                user,
                " made too few calls for half of these.",
            ]
        more = f" and {len(callers.able) - _ROWS} more" if len(callers.able) > _ROWS else ""
        enough = "These users made enough calls, of any type, to have made most of these: "
        return [lead, enough, *names, f"{more}."]


def _grown_by(evidence: Evidence, scan: Scan) -> float:
    """How much of the growth this scan could have found: only what its own life had added."""
    if (leak := evidence.leak) is None:
        return 0
    births = [life.born for life in evidence.lives if life.born and life.born < scan.time]
    return leak.rate * (min(scan.time, leak.end) - max([leak.start, *births]))


def _ratio(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.{digits}g}"


def _block(kind: Kind) -> Text:
    return [f"{kind.size:,}-byte ", *_noun(kind, "")]


def _blocks(kind: Kind) -> Text:
    return [f"{kind.size:,}-byte ", *_noun(kind, "s")]


def _sized(kind: Kind) -> Text:
    size = f"of {kind.size:,} bytes"
    return [size, " (", Name(kind.type), ")"] if kind.type else [size]


def _noun(kind: Kind, ending: str) -> Text:
    if kind.type == "list_t":
        return [f"list{ending}"]
    return [Name(kind.type), f" block{ending}"] if kind.type else [f"block{ending}"]


def _largest_first(scan: Scan) -> list[Kind]:
    return sorted(scan.blocks, key=lambda kind: -kind.size * scan.blocks[kind])


def _mostly(scan: Scan) -> Text:
    for kind in _largest_first(scan)[:1]:
        if 2 * kind.size * scan.blocks[kind] > scan.lost:
            return [", mostly in ", *_blocks(kind)]
    return []


def _scan_row(scan: Scan) -> Sequence[Text]:
    kinds: list[Text] = [
        [f"{scan.blocks[kind]:,.0f} ", *_sized(kind)] for kind in _largest_first(scan)[:_MAX_NAMED]
    ]
    live = "" if scan.live is None else rough_size(scan.live)
    return [[utc_time(scan.time)], [live], [rough_size(scan.lost)], joined(kinds, "; ")]
