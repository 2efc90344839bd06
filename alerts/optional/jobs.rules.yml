# Alerts for the owners of jobs that hold what they do not use. They cover the jobs within
# --jobs.limit. `bundle` puts the site's exemptions where a comment says so. See docs/mail.md.
groups:
  - name: rusage-jobs
    rules:
      # 1 for each job that has run for long enough to be judged, with its user if that is known.
      # The windows in this file tolerate a restart of the controller exporter.
      - record: jobid:rusage_job_judged:group
        expr: |
          group by (cluster, scheduler, schedd, jobid, user) (
            last_over_time(rusage_cluster_job_info[3m])
          )
          and on (cluster, scheduler, schedd, jobid) (
            time() - max by (cluster, scheduler, schedd, jobid) (
              last_over_time(rusage_cluster_job_start_time_seconds[3m])
            )
              >= 60 * 120  # setting: job_least_minutes
            unless on (cluster, scheduler, schedd, jobid) rusage_cluster_job_end_time_seconds
          )

      # Work on a GPU ends idleness. So where a job's GPUs have no utilisation, it may be working.
      - alert: RusageJobIdle
        expr: |
          (
            min by (cluster, scheduler, schedd, jobid) (
              last_over_time(rusage_cluster_job_idle_seconds[3m])
            )
              >= 60 * 60  # setting: job_idle_minutes
          )
          * on (cluster, scheduler, schedd, jobid) group_right () jobid:rusage_job_judged:group
          and on (cluster, scheduler, schedd, jobid)
            last_over_time(rusage_cluster_job_allocated_cpus[3m])
              >= 4  # setting: job_idle_least_cpus
          unless on (cluster, scheduler, schedd, jobid) (
            last_over_time(rusage_cluster_job_allocated_gpus[3m]) > 0
            unless last_over_time(rusage_cluster_job_gpu_utilization_ratio[3m])
          )
          # exemptions
        for: 5m  # setting: job_waste_for
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.scheduler }} job {{ $labels.jobid }} is idle"
          description: >-
            Job {{ $labels.jobid }}{{ with $labels.schedd }} of {{ . }}{{ end }} has used next to
            no CPU for {{ $value | humanizeDuration }}.
          runbook_url: runbooks/wasteful-jobs.md
          dashboard_url: /d/rusage-job?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}&var-jobid={{ $labels.jobid | urlquery }}

      # The polls' peak misses a spike, cache that the job needs, and one node that needs more than
      # the rest. The kernel's peak on each node has all three, so it must be low too.
      - alert: RusageJobMemoryUnused
        expr: |
          (
            min by (cluster, scheduler, schedd, jobid) (
              last_over_time(rusage_cluster_job_allocated_memory_bytes[3m]) * (1 - (
                last_over_time(rusage_cluster_job_memory_efficiency_ratio[3m])
                  < 0.25  # setting: job_memory_share
              ))
            )
              >= 2^30 * 8  # setting: job_memory_least_gib
          )
          * on (cluster, scheduler, schedd, jobid) group_right () jobid:rusage_job_judged:group
          unless on (cluster, scheduler, schedd, jobid) (
            rusage_job_memory_peak_bytes / rusage_job_memory_limit_bytes
              >= 0.25  # setting: job_memory_share
          )
          unless on (cluster, scheduler, schedd, jobid) rusage_cluster_job_coverage_ratio < 1
          unless on (cluster, scheduler, schedd, jobid) rusage_cluster_job_oom_kills_total > 0
          # exemptions
        for: 5m  # setting: job_waste_for
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.scheduler }} job {{ $labels.jobid }} leaves most of its memory unused"
          description: >-
            Job {{ $labels.jobid }}{{ with $labels.schedd }} of {{ . }}{{ end }} holds
            {{ $value | humanize1024 }}B more memory than it has been seen to use.
          runbook_url: runbooks/wasteful-jobs.md
          dashboard_url: /d/rusage-job?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}&var-jobid={{ $labels.jobid | urlquery }}
