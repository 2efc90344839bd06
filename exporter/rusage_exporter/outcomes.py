"""How a run ended, as one of a few words that mean the same under every scheduler."""

from __future__ import annotations

from functools import lru_cache

COMPLETED, FAILED, UNKNOWN = "completed", "failed", "unknown"
# By the scheduler's first word, in lower case.
_BY_WORD = {
    "completed": COMPLETED,
    "failed": FAILED,
    **dict.fromkeys(("cancelled", "removed"), "cancelled"),
    **dict.fromkeys(("timeout", "deadline"), "timeout"),
    "out_of_memory": "out_of_memory",
    **dict.fromkeys(("node_fail", "boot_fail"), "node_failure"),
    "preempted": "preempted",
    "requeued": "requeued",
    "held": "held",
}
OUTCOMES = (*dict.fromkeys(_BY_WORD.values()), UNKNOWN)


@lru_cache(maxsize=1024)
def classify(outcome: str | None) -> str:
    """Of a run's outcome in the scheduler's words, such as `FAILED, exit code 2`."""
    word, _, detail = (outcome or "").partition(", ")
    # HTCondor calls a job completed however it exited.
    if word == "completed" and detail not in ("", "exit code 0"):
        return FAILED
    return _BY_WORD.get(word.lower(), UNKNOWN)


def is_final(outcome: str | None) -> bool:
    """HTCondor's listing has no exit code, so its `completed` may yet turn out to be a failure."""
    return outcome != "completed" and classify(outcome) != UNKNOWN
