"""HTCondor's tools, as far as they select ads. They follow queue.cpp and history.cpp of 23.9."""

import json
import re
import time
from collections import defaultdict
from functools import cache

from rusage_exporter.health import Reason, SourceError

DENIED = 'SECMAN:2010:Received "DENIED" from server for user unauthenticated@unmapped'
NO_CONNECTION = "CEDAR:6001:Failed to connect to <127.0.0.1:9618>"
_WORDS = {"&&": "and", "||": "or", "=?=": "==", "=!=": "!=", "true": "True"}
_STATES = ("Idle", "Running", "Removed", "Completed", "Held", "Running", "Suspended")


@cache
def _compiled(expression):
    text = re.sub(r"&&|\|\||=[?!]=|\btrue\b", lambda word: _WORDS[word[0]], expression)
    return compile(text, "expression", "eval")


def _holds(expression, ad):
    # No comparison with an undefined attribute is true.
    return eval(_compiled(expression), {}, defaultdict(lambda: float("nan"), ad)) is True


def _value(arguments, flag, default=None):
    return arguments[arguments.index(flag) + 1] if flag in arguments else default


def _printed(ads, arguments):
    if wanted := _value(arguments, "-attributes"):
        names = set(wanted.split(","))
        ads = [{name: ad[name] for name in ad.keys() & names} for ad in ads]
    return json.dumps(ads) if ads else ""


def _selected(ads, arguments):
    return [ad for ad in ads if _holds(_value(arguments, "-constraint", "true"), ad)]


def status(ads, arguments):
    return _printed(_selected(ads, arguments), arguments)


def queue(ads, arguments):
    ads = _selected(ads, arguments)[: int(_value(arguments, "-limit", 2**31))]
    if "-totals" not in arguments:
        return _printed(ads, arguments)
    summary = {prefix + name: 0 for name in _STATES for prefix in ("", "Scheduler")}
    for ad in ads:
        prefix = "Scheduler" if ad.get("JobUniverse") == 7 else ""
        summary[prefix + _STATES[ad["JobStatus"] - 1]] += 1
    return json.dumps([summary])


def history(ads, arguments):
    """`ads` are in the order in which they were appended."""
    found, most = [], int(_value(arguments, "-match", 2**31))
    stop, wanted = _value(arguments, "-since", "False"), _value(arguments, "-constraint", "true")
    for ad in ads[::-1][: int(_value(arguments, "-scanlimit", 2**31))]:
        if len(found) == most or _holds(stop, ad):
            break
        found += [ad] if _holds(wanted, ad) else []
    return _printed(found, arguments)


class Schedd:
    def __init__(self, name, home, address):
        self.name, self.queue, self.history = name, [], []
        self.ad = {"Name": name, "Machine": name, "CollectorHost": home, "MyAddress": address}
        self.ad.update(LastHeardFrom=1, DaemonStartTime=1)
        # What its tools say instead of an answer.
        self.error = self.history_error = None
        self.configuration = ""

    def job(self, jobid, status=2, *, ago=0, **attributes):
        """One that began an hour ago, and took this status so many seconds ago."""
        now = int(time.time())
        ad = {"GlobalJobId": f"{self.name}#{jobid}#1", "JobStatus": status, "JobUniverse": 5}
        ad.update(Owner="alice", EnteredCurrentStatus=now - ago, ServerTime=now)
        if status not in (1, 5):
            ad.update(JobCurrentStartDate=now - ago - 3600, CpusProvisioned=1)
            ad["RemoteHost" if status == 2 else "LastRemoteHost"] = "slot1_1@w1"
        return {**ad, **attributes}


class Pool:
    """One collector's view. `run_tool` stands in for the exporter's function of that name."""

    HOME = "cm.example.org"

    def __init__(self):
        self.schedds, self.slots, self.submitters, self.masters = {}, [], [], []
        self.negotiators = [{"Name": self.HOME}]
        # Each call's arguments, and how many ads it printed.
        self.calls = []
        self.error = None

    def add_schedd(self, name, home=HOME):
        self.schedds[name] = Schedd(name, home, f"<{name}:9618?sock=schedd>")
        return self.schedds[name]

    def add_slot(self, name, **attributes):
        ad = {"Name": name, "Machine": name.rpartition("@")[2], "OpSys": "LINUX"}
        self.slots.append({**ad, "MyAddress": "<127.0.0.1:9618>", "State": "Claimed", **attributes})

    def run_tool(self, arguments, timeout):
        self.calls.append([arguments, 0])
        call, output = self.calls[-1], getattr(self, arguments[0])(arguments)
        call[1] = output.count("{")
        return output

    def condor_config_val(self, arguments):
        if address := _value(arguments, "-address"):
            return self._schedd(address).configuration
        return f"{self.HOME}\n" if arguments[1:] == ["COLLECTOR_HOST"] else ""

    def condor_status(self, arguments):
        _fail(self.error)
        if address := _value(arguments, "-direct"):
            _fail(self._schedd(address).error)
            return json.dumps([{"DCCommand_QUERY_JOB_ADS": 1}])
        kinds = {
            "-schedd": [schedd.ad for schedd in self.schedds.values()],
            "-submitters": self.submitters,
            "-master": self.masters,
            "-negotiator": self.negotiators,
        }
        return status(next((kinds[it] for it in arguments if it in kinds), self.slots), arguments)

    def condor_q(self, arguments):
        schedd = self._schedd(_value(arguments, "-name"))
        _fail(schedd.error and f"-- Failed to fetch ads from: {schedd.name} {schedd.error}")
        return queue(schedd.queue, arguments)

    def condor_history(self, arguments):
        schedd = self._schedd(_value(arguments, "-name"))
        _fail(schedd.error and "Unable to send history command to remote schedd;")
        _fail(schedd.history_error)
        return history(schedd.history, arguments)

    def _schedd(self, name):
        found = [it for it in self.schedds.values() if name in (it.name, it.ad["MyAddress"])]
        _fail(not found and "Error: Collector has no record of schedd/submitter")
        return found[0]


def _fail(complaint):
    if isinstance(complaint, Exception):
        raise complaint
    if complaint:
        raise SourceError(Reason.EXIT_STATUS, "it exited with 1", excerpt=complaint)
