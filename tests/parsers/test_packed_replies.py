"""A node's reply says the same in both forms, and to a neighbouring release."""

import base64
import json
import math
import struct

import pytest

from rusage_exporter import packed_reply, protocol, resources
from tests.support.fake_nodes import encode_reply

USAGE = {resources.CPU_USER: 7.5, resources.CPU_SYSTEM: 0.25, resources.IO_READ: 0}
RUNNING = protocol.PartReading("slurm", "7", "", True, False, "zoë", "/7", "1", 5, None, USAGE)
ENDED = RUNNING._replace(jobid="8", place="/8", user=None, end_time=8.5, final=True, end_uptime=2)
NAMELESS = RUNNING._replace(scheduler="htcondor", identified=False, place="/slot1")
REPLY = protocol.NodeReply("m", 9, 3, [RUNNING, NAMELESS, ENDED], "c", more=True)


def sent(**changes):
    body = packed_reply.document(REPLY)
    return json.dumps({**body, "packed": {**body["packed"], **changes}}).encode()


def rows(*numbers):
    return base64.b64encode(struct.pack(f"<{len(numbers)}d", *numbers)).decode()


def figures(reply, index):
    return {name: it for name, it in zip(resources.FIGURES, reply.row(index)) if it is not None}


def test_both_forms_say_the_same():
    found = packed_reply.decode(sent())
    plain = packed_reply.decode(encode_reply(REPLY))
    assert found._replace(key_columns=found.job_keys()) == plain._replace(
        key_columns=plain.job_keys()
    )
    assert [key.jobid for key in found.job_keys()] == ["7", "8"]
    assert (found.users, found.nameless) == (["zoë", None], ("htcondor",))
    assert (found.lifetime(0), found.lifetime(1)) == ((5, None), (5, 8.5))
    assert figures(found, 0) == {resources.CPU: 7.75, resources.IO_READ: 0}


def test_a_neighbouring_release_has_other_figures():
    names = ["a new one", "start_time", resources.CPU]
    found = packed_reply.decode(sent(names=names, rows=rows(1, 5, 30, 1, 6, math.nan)))
    assert (figures(found, 0), figures(found, 1)) == ({resources.CPU: 30}, {})
    assert found.lifetime(1) == (6, None)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"names": ["start_time", "cpu"], "rows": rows(5, -1, 5, 1)}, "not negative"),
        ({"names": ["start_time", "cpu"], "rows": rows(5, math.inf, 5, 1)}, "not negative"),
        ({"names": ["start_time", "cpu"], "rows": rows(math.nan, 1, 5, 1)}, "found nan"),
        ({"rows": rows(1, 2)}, "expected 2 rows"),
        ({"place": ["/7"]}, "a column of 2 texts"),
        ({"place": ["/7", "x" * 5000]}, "at most 4096"),
        ({"jobid": [7, 8]}, "not a node's reply"),
        ({"held": 3}, "held"),
    ],
)
def test_malformed(changes, cause):
    with pytest.raises(ValueError, match=cause):
        packed_reply.decode(sent(**changes))
