# Alerts on what the scheduler says of its own load.
groups:
  - name: rusage-scheduler-load
    rules:
      # The queue is read once a minute, and a busy slurmctld may miss a few turns.
      - record: scheduler:rusage_backlog_messages:last
        expr: |
          max by (cluster, scheduler) (
            last_over_time(rusage_scheduler_queue_messages{queue="dbd_agent"}[5m])
          )

      # MaxDBDMsgs. Where it is not known, as through slurmrestd, the least that Slurm accepts.
      - record: scheduler:rusage_backlog_messages:limit
        expr: |
          max by (cluster, scheduler) (
            last_over_time(rusage_scheduler_queue_limit_messages{queue="dbd_agent"}[1h])
          )
          or 0 * scheduler:rusage_backlog_messages:last + 10000  # setting: backlog_limit

      # The queue is half full, which is when slurmctld itself logs an emergency. Or it has been
      # long for ten minutes, and will soon be full. Neither counts while it shrinks, as it does
      # after a burst of jobs.
      #
      # It also shrinks when Slurm discards the records of steps. So the last term keeps the alert
      # firing until the queue has been short for ten minutes, in which the audit catches up too.
      #
      # The alert about a dead slurmdbd does not suppress this one, which says that time is up.
      - alert: RusageAccountingBacklog
        expr: |
          (
            scheduler:rusage_backlog_messages:last
              >= scheduler:rusage_backlog_messages:limit * 0.5  # setting: backlog_share
            or scheduler:rusage_backlog_messages:last
              and min_over_time(scheduler:rusage_backlog_messages:last[10m]) >= 1000
              and predict_linear(
                scheduler:rusage_backlog_messages:last[10m], 3600 * 2  # setting: backlog_hours
              ) >= scheduler:rusage_backlog_messages:limit
          )
          unless scheduler:rusage_backlog_messages:last
            < scheduler:rusage_backlog_messages:last offset 2m
          or scheduler:rusage_backlog_messages:last
            and max_over_time(scheduler:rusage_backlog_messages:last[10m]) >= 1000
            and on (cluster, scheduler) ALERTS{alertname="RusageAccountingBacklog", alertstate="firing"}
        for: 2m  # setting: backlog_for
        labels:
          severity: critical
        annotations:
          summary: Slurm's accounting records are piling up in slurmctld
          description: >-
            slurmctld holds {{ printf "%.0f" $value }} messages that slurmdbd has not taken.
            {{- range printf "scheduler:rusage_backlog_messages:limit{cluster=%q}" (or $labels.cluster "") | query }}
            It discards records for good at {{ printf "%.0f" .Value }}{{ end }}
            {{- range printf "max(last_over_time(rusage_scheduler_queue_limit_messages{cluster=%q}[1h]))" (or $labels.cluster "") | query }}
            (MaxDBDMsgs){{ else }} (assumed, since MaxDBDMsgs is not known){{ end }}.
            Until the queue drains, slurmctld's memory grows with it, and recent jobs are missing
            from the accounting. Check slurmdbd and its database.
          runbook_url: runbooks/accounting-backlog.md
          dashboard_url: /d/rusage-controller?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}

      # Each sign of overload, with its figure. A gauge that is read once a minute jumps about, so
      # most are medians: one spike is no sign, and one quiet moment does not end it.
      #
      # From Slurm 24.11, a small pool of threads serves all requests, and the rest wait uncounted.
      # That wait shows in how long the statistics take to come. If they do not come at all, the
      # scheduler is down or hangs, and other alerts say so.
      #
      # Backfill is no sign: with a long queue it takes all of bf_max_time, and yields to requests.
      - record: sign:rusage_scheduler_overload:max
        expr: |
          max by (cluster, scheduler, schedd, sign) (
            label_replace(
              quantile_over_time(0.5, rusage_scheduler_server_threads[10m])
                >= 100,  # setting: overload_threads
              "sign", "threads", "", ""
            )
            or label_replace(
              quantile_over_time(0.5, rusage_source_duration_seconds{source=~"sdiag|slurmrestd_diag"}[10m])
                >= 3,  # setting: overload_answer_seconds
              "sign", "answer", "", ""
            ) * on (cluster, job, instance) group_left (scheduler)
              group by (cluster, job, instance, scheduler) (
                last_over_time(rusage_scheduler_server_threads[10m])
              )
            or label_replace(
              quantile_over_time(0.5, rusage_scheduler_queue_messages{queue="agent"}[10m])
                >= 1000,  # setting: overload_agent_messages
              "sign", "agent", "", ""
            )
            or label_replace(
              quantile_over_time(0.5, rusage_scheduler_cycle_seconds{cycle="main"}[10m])
                >= 10  # setting: overload_main_seconds
              or quantile_over_time(0.5, rusage_scheduler_cycle_seconds{cycle="negotiation"}[10m])
                >= 600,  # setting: overload_negotiation_seconds
              "sign", "$1", "cycle", "(.+)"
            )
            or label_replace(
              last_over_time(rusage_scheduler_duty_cycle_ratio[10m])
                >= 0.95,  # setting: overload_duty_cycle
              "sign", "duty", "", ""
            )
          )

      # One ticket for a scheduler, however many signs and schedds.
      - alert: RusageSchedulerOverloaded
        expr: count by (cluster, scheduler) (sign:rusage_scheduler_overload:max)
        for: 30m  # setting: overload_for
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.scheduler }} is overloaded"
          description: >-
            Commands are slow, and jobs may start late.
            {{- range printf "sign:rusage_scheduler_overload:max{cluster=%q, scheduler=%q}" (or $labels.cluster "") $labels.scheduler | query | sortByLabel "schedd" | sortByLabel "sign" }}
            {{ if eq .Labels.sign "threads" }}slurmctld serves {{ printf "%.0f" .Value }} requests at once.
            {{- else if eq .Labels.sign "answer" }}slurmctld takes {{ .Value | humanizeDuration }} to give its statistics.
            {{- else if eq .Labels.sign "agent" }}{{ printf "%.0f" .Value }} messages wait to be sent to nodes.
            {{- else if eq .Labels.sign "duty" }}The schedd {{ .Labels.schedd }} is busy {{ .Value | humanizePercentage }} of the time.
            {{- else }}A {{ .Labels.sign }} cycle takes {{ .Value | humanizeDuration }}.
            {{- end }}{{ end }}
          runbook_url: runbooks/scheduler-overloaded.md
          dashboard_url: /d/rusage-controller?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}
