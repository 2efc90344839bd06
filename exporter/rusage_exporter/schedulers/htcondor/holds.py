"""Why a job was held, from its codes. HoldReason is free text, which can name users and files."""

from __future__ import annotations

from rusage_exporter.schedulers.client import OVER_MEMORY, OVER_TIME
from rusage_exporter.schedulers.htcondor.ads import Ad

ATTRIBUTES = ("HoldReasonCode", "HoldReasonSubCode", "LastHoldReasonCode", "LastHoldReasonSubCode")
_OUT_OF_RESOURCES, _DISK = 34, 104
_REASONS: dict[float, str] = {
    1: "condor_hold",
    3: "the job's own policy",
    6: "its program could not be started",
    7: "its output file could not be opened",
    8: "its input file could not be opened",
    12: "its output could not be transferred",
    13: "its input could not be transferred",
    14: "its directory could not be reached",
    21: "the machine's policy",
    26: "the pool's policy",
    32: "its input was too large",
    33: "its output was too large",
    _OUT_OF_RESOURCES: OVER_MEMORY,
    46: OVER_TIME,
    47: OVER_TIME,
}


def reason(ad: Ad) -> str | None:
    """Of the present hold, or else of the last."""
    prefix = "Hold" if ad.positive("HoldReasonCode") else "LastHold"
    code = ad.positive(f"{prefix}ReasonCode")
    if code is None:
        return None
    if code == _OUT_OF_RESOURCES and ad.number(f"{prefix}ReasonSubCode") == _DISK:
        return "over its disk limit"
    return _REASONS.get(code, f"hold code {code:g}")
