"""The daemon rules on histories too long to write out. The messages are in alerts/tests."""

import math

from tests.support.daemon_histories import GIB, MIB, History

TICKET, PAGE = "RusageDaemonMemoryLeakSuspected", "RusageDaemonMemoryLeak"
EXHAUSTION = "RusageDaemonMemoryExhaustion"
SLOW = "RusageDaemonSlowMemoryLeak"
DESCRIPTORS, THREADS = "RusageDaemonDescriptorsGrowing", "RusageDaemonThreadsGrowing"
RATE, LEFT = (
    "daemon:rusage_growth_bytes_per_second:rate",
    "daemon:rusage_memory_left_seconds:estimate",
)


def ramp(hour, start, end=math.inf):
    return min(max(hour, start), end) - start


def leak(onset=14, share=0.05, until=math.inf):
    return lambda hour: GIB * (1 + share * ramp(hour, onset, until))


def wave(hour, period, phase=0):
    return math.sin(math.tau * (hour + phase) / period)


def every_six_hours(hour):
    return hour // 6 * 6 * 3600


def test_a_cured_leak_resolves_within_twelve_hours(tmp_path):
    history = History(48)

    def upgraded(hour):
        return leak()(hour) if hour < 24 else GIB * (1 - 0.3 * math.exp(24 - hour))

    restart = {"start_time_seconds": lambda hour: 24 * 3600 * (hour >= 24)}
    for daemon in (
        history.daemon("by-upgrade", upgraded, jobs=5000, **restart),
        history.daemon("the-user-stopped", leak(until=24), jobs=5000),
    ):
        daemon.is_quiet(0, 14).fires(TICKET, 16, 30).is_quiet(36)
    history.check(tmp_path)


def test_restarts_and_reconfigures_hide_nothing(tmp_path):
    history = History(48)

    def cut_back(cold):
        return lambda hour: GIB * (1 + 0.05 * (hour % 6) - cold * math.exp(-3 * (hour % 6)))

    restarted = history.daemon("cron", cut_back(0), start_time_seconds=every_six_hours)
    restarted.fires(TICKET, 5, 48).has("daemon:rusage_restarts:count1d", 45, 4, 4)
    restarted.has(RATE, 47, 0.9 * 0.05 * GIB / 3600, 1.1 * 0.05 * GIB / 3600)
    # These keep their start time.
    history.daemon("reconfigure-frees-much", cut_back(0.3)).fires(TICKET, 5, 48)
    history.daemon("reconfigure-frees-little", cut_back(0)).fires(TICKET, 5, 48)
    once = history.daemon(
        "reconfigured-once", lambda hour: leak()(hour if hour < 30 else hour - 16)
    )
    once.fires(TICKET, 16, 48)

    def warming(hour):
        return GIB * (1 - 0.4 * math.exp(-3 * (hour % 6)))

    history.daemon("healthy-cron", warming, start_time_seconds=every_six_hours).is_quiet()
    history.daemon("healthy-reconfigure", warming).is_quiet()
    history.daemon(
        "warms-up-for-half-a-day",
        lambda hour: GIB * (1 - 0.4 * math.exp((20 - hour) / 4) * (hour >= 20)),
        start_time_seconds=lambda hour: 20 * 3600 * (hour >= 20),
    ).is_quiet()
    history.check(tmp_path)


def test_each_daemon_is_judged_by_its_own_jobs(tmp_path):
    history = History(24)

    def queue(hour):
        return 5000 * (1 + 0.1 * ramp(hour, 14))

    history.daemon("no-job-counts", leak()).is_quiet(0, 14).fires(TICKET, 16, 24)
    history.daemon("no-jobs", leak(), jobs=0).fires(TICKET, 16, 24)
    history.daemon("counts-stop", leak(), jobs=lambda h: None if h > 10 else 5000).fires(
        TICKET, 16, 24
    )
    history.daemon("longer-queue", leak(), jobs=queue).is_quiet()
    history.daemon("longer-queue-and-leak", leak(share=0.2), jobs=queue).fires(TICKET, 16, 24)

    history.daemon("two-daemons", jobs=80_000).is_quiet()
    history.daemon("two-daemons", leak(), name="slurmdbd").fires(TICKET, 16, 24)
    history.daemon("same-name", leak(), jobs=queue, cluster="busy").is_quiet()
    history.daemon("same-name", leak(), jobs=5000, cluster="leaky").fires(TICKET, 16, 24)
    # The primary's queue excuses nothing on the backup, nor the pool's on one schedd.
    history.daemon("backup", leak(), cluster="busy").fires(TICKET, 16, 24)
    history.daemon("submit", leak(), jobs=queue, name="condor_schedd").fires(TICKET, 16, 24)
    own_jobs = {"instance": "submit", "scheduler": "htcondor", "schedd": "submit"}
    history.add("rusage_scheduler_local_jobs", own_jobs, 1000)

    history.daemon("takes-over", lambda h: GIB * (0.6 + 0.2 * ramp(h, 14, 16))).is_quiet()
    taker = {"instance": "takes-over", "scheduler": "slurm"}
    history.add("rusage_controller_active", taker, lambda hour: hour >= 14)
    history.check(tmp_path)


def test_frequent_restarts_hide_no_fast_leak(tmp_path):
    history = History(30)
    for hours in (1, 2):

        def daemon(name, by_age, hours=hours):
            return history.daemon(
                f"{name}-{hours}",
                lambda hour: GIB * by_age(hour % hours),
                start_time_seconds=lambda hour: hour // hours * hours * 3600,
            )

        daemon("leaks", lambda age: 1 + 0.2 * age).fires(TICKET, 18, 30)
        daemon("both", lambda age: 1 + 0.6 * age - 0.4 * math.exp(-3 * age)).fires(TICKET, 18, 30)
        daemon("warms-up", lambda age: 1 - 0.4 * math.exp(-age)).is_quiet()
    history.check(tmp_path)


def test_rules_that_read_each_other_late_still_see_through_restarts(tmp_path):
    history = History(30)
    restarted = {"start_time_seconds": every_six_hours}
    leaks = history.daemon("leaks", lambda hour: GIB + 512 * MIB * (hour % 6), **restarted)
    leaks.fires(TICKET, 5, 30).fires(PAGE, 22, 30).has("daemon:rusage_restarts:count1d", 28, 4, 4)
    history.daemon(
        "warms-up", lambda hour: GIB * (1 - 0.4 * math.exp(-3 * (hour % 6))), **restarted
    ).is_quiet()
    history.check(tmp_path, lagging=True)


def test_started_jobs_and_a_backlog_explain_growth_and_a_large_queue_does_not(tmp_path):
    history = History(24)

    def host(instance, **labels):
        return {"instance": instance, "scheduler": "slurm", **labels}

    def started(hour):
        return 2500 * ramp(hour, 14)

    history.daemon("large-queue", leak(), jobs=200_000).fires(TICKET, 16, 24)
    history.daemon("jobs-start", leak(), jobs=started).is_quiet()
    waiting = host("jobs-start", state="pending")
    history.add("rusage_scheduler_jobs", waiting, lambda hour: 80_000 - started(hour))

    history.daemon("backlog", leak(), jobs=5000).is_quiet()
    history.daemon("backlog", leak(), name="slurmrestd").fires(TICKET, 16, 24)
    history.daemon("backlog-and-leak", leak(share=0.2), jobs=5000).fires(TICKET, 16, 24)
    for instance in ("backlog", "backlog-and-leak"):
        queue = host(instance, queue="dbd_agent")
        history.add("rusage_scheduler_queue_messages", queue, lambda h: 50_000 * ramp(h, 14))
    history.check(tmp_path)


def test_growth_pages_only_if_it_lasts_or_leaves_little_time(tmp_path):
    history = History(40)
    history.daemon("lasts", leak()).is_quiet(0, 31, but=TICKET).fires(PAGE, 33, 40)
    history.daemon("ends", leak(until=26)).fires(TICKET, 16, 26).is_quiet(but=TICKET)
    restarted = history.daemon(
        "lasts-behind-restarts",
        lambda hour: GIB * (1 + 0.05 * (hour % 6)),
        start_time_seconds=every_six_hours,
    )
    restarted.is_quiet(0, 19, but=TICKET).fires(PAGE, 22, 40)
    history.daemon("little-time", leak(), memory_limit_bytes=3 * GIB).fires(PAGE, 21, 40)
    history.check(tmp_path)


def test_time_left_is_that_of_the_memory_which_others_leave(tmp_path):
    history = History(24)

    def available(hour):
        return max(0, 2 * GIB - leak(share=0.125)(hour))

    beside_a_database = history.daemon(
        "shared",
        leak(share=0.125),
        memory_limit_bytes=34 * GIB,
        memory_available_bytes=available,
    )
    beside_a_database.has(LEFT, 18, 3.9 * 3600, 4.1 * 3600).has(LEFT, 22, 0, 0)
    beside_a_database.fires(PAGE, 17, 24).fires(EXHAUSTION, 19, 24)
    alone = history.daemon("alone", leak(share=0.125), memory_limit_bytes=34 * GIB)
    alone.has(LEFT, 18, 259 * 3600, 261 * 3600).is_quiet(but=TICKET)
    history.daemon(
        "brief-peak-of-a-neighbour",
        leak(share=0.125),
        memory_available_bytes=lambda hour: 0 if 18 <= hour < 18.15 else 32 * GIB,
    ).is_quiet(but=TICKET)
    history.daemon("level", memory_available_bytes=0).is_quiet()
    history.check(tmp_path)


def test_prometheus_restarts(tmp_path):
    """promtool cannot pause its rules, so this leaves out what a pause would: all samples."""
    history = History(30)

    def interrupted(instance, anon, start, end, **others):
        def away(series):
            return lambda hour: None if start <= hour < end else series(hour)

        series = {"swap_bytes": lambda _: 0, "start_time_seconds": lambda _: -1, **others}
        return history.daemon(instance, away(anon), **{k: away(v) for k, v in series.items()})

    interrupted("while-firing", leak(), 20, 23).fires(TICKET, 16, 30)
    interrupted("at-the-onset", leak(), 13, 17).is_quiet(0, 17).fires(TICKET, 19, 30)
    interrupted("a-step-meanwhile", lambda h: GIB * (1 + 0.3 * (h > 15)), 14, 18).is_quiet()
    interrupted(
        "a-restart-meanwhile",
        lambda hour: GIB * (1 - 0.3 * math.exp(18 - hour) * (hour >= 18)),
        17,
        18.25,
        start_time_seconds=lambda hour: 18 * 3600 * (hour >= 18),
    ).is_quiet()
    history.check(tmp_path)


def test_exhaustion(tmp_path):
    history = History(24)
    limit = {"memory_limit_bytes": 8 * GIB}
    for name in ("slurmctld", "slurmdbd", "condor_schedd"):
        runaway = history.daemon(name, leak(20, 2, until=23.5), name=name, **limit)
        runaway.is_quiet(0, 20).fires(EXHAUSTION, 22, 23).fires(PAGE, 22, 23)
        runaway.has(LEFT, 22, 0.95 * 1.5 * 3600, 1.05 * 1.5 * 3600)
    in_an_hour = history.daemon("in-an-hour", leak(20, 7, until=21), **limit)
    in_an_hour.is_quiet(0, 20).fires(EXHAUSTION, 20.5, 21)
    history.daemon("step", leak(20, 12, until=20 + 1 / 6), **limit).is_quiet()
    young = history.daemon("young", lambda hour: GIB * min(7.9, 1 + 4 * hour), **limit)
    young.fires(EXHAUSTION, 1.5, 1.75)

    def burst(hour):
        return 1 + 6 * ramp(hour, 14, 14.75)

    history.daemon(
        "burst", lambda h: GIB * burst(h), jobs=lambda h: 5000 * burst(h), **limit
    ).is_quiet()
    history.daemon("full-and-level", 7.5 * GIB, **limit).is_quiet()
    history.daemon(
        "a-few-mib", lambda hour: MIB * (20 + 0.5 * hour), memory_limit_bytes=34 * MIB
    ).is_quiet()
    history.check(tmp_path)


def test_descriptors_and_threads(tmp_path):
    history = History(40)
    for series, alert in (("open_fds", DESCRIPTORS), ("threads", THREADS)):

        def daemon(name, count, series=series, **others):
            return history.daemon(f"{series}-{name}", **{series: count}, **others)

        cured = daemon("cured", lambda hour: 30 + 20 * ramp(hour, 10, 20))
        cured.is_quiet(0, 11).fires(alert, 13.5, 26).is_quiet(32).is_quiet(but=alert)
        daemon("cron", lambda h: 30 + 20 * (h % 6), start_time_seconds=every_six_hours).fires(
            alert, 6, 40
        )
        daemon("slow", lambda hour: 30 + 2 * hour).fires(alert, 26, 40)
        daemon("step", lambda hour: 30 + 500 * (hour > 10)).is_quiet()
        daemon("storms", lambda hour: 30 + 20 * hour * (hour % 1 < 0.3)).is_quiet()

        def running(hour):
            return 2000 + 1500 * wave(hour, 24, 18)

        daemon("follows-jobs", lambda hour: 200 + running(hour), jobs=running).is_quiet()
        daemon("own-host", lambda hour: 200 + running(hour)).is_quiet()
        own = {"instance": f"{series}-own-host", "scheduler": "slurm", "schedd": "submit"}
        history.add("rusage_scheduler_local_jobs", own, running)
    history.check(tmp_path)


def test_a_slow_leak_makes_a_ticket_and_a_weekly_cycle_does_not(tmp_path):
    history = History(15 * 24)

    def office_hours(hour):
        return 1 + 0.2 * wave(hour, 24)

    def slow(onset):
        return lambda hour: GIB * (0.5 + 0.5 * office_hours(hour) + 0.05 / 24 * ramp(hour, onset))

    def jobs(hour):
        return 5000 * office_hours(hour)

    for day in (0, 8):
        daemon = history.daemon(f"from-day-{day}", slow(day * 24), jobs=jobs)
        daemon.fires(SLOW, (day + 6.9) * 24, 15 * 24).is_quiet(but=SLOW).is_quiet(0, day * 24 + 48)

    history.daemon("level-load", leak(24, 0.05 / 24)).fires(SLOW, 7 * 24, 15 * 24).is_quiet(
        but=SLOW
    )

    for phase in (0, 84, 126):

        def load(hour, phase=phase):
            return 1 + 0.5 * wave(hour, 168, phase)

        def memory(hour, load=load):
            return GIB * (0.6 + 0.4 * load(hour))

        history.daemon(
            f"weekly-{phase}", memory, jobs=lambda h, load=load: 5000 * load(h)
        ).is_quiet()
        mild = history.daemon(f"mild-{phase}-no-counts", lambda h, m=memory: (GIB + m(h)) / 2)
        mild.is_quiet()
    # With no job counts, a first climb of 9% in half a day cannot be told from a leak.
    history.daemon("steep-no-counts", memory).is_quiet(5 * 24)
    history.check(tmp_path)
