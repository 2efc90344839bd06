# Alerts on GPUs that are allocated but idle, and on GPU drivers that do not answer.
groups:
  - name: rusage-gpus
    rules:
      # 1 if the job leaves this GPU idle. Where utilisation is unknown, as on MIG or a shared GPU,
      # idle means that the job has no memory on it. If both are unknown, it does not count as idle.
      - record: uuid:rusage_job_gpu_idle:bool
        expr: |
          (
            max_over_time(rusage_job_gpu_utilization_ratio[2m])
              <= bool 0.01  # setting: gpu_idle_ratio
            and rusage_job_gpu_utilization_ratio
          )
          or rusage_job_gpu_memory_used_bytes == bool 0
          or 0 * group without (model) (rusage_job_gpu_info)

      # Each GPU is checked separately, because the usual waste is a job that uses one of its four.
      # The 15-minute window ignores GPUs that take turns. The last line tolerates a missed scrape.
      - record: jobid:rusage_job_gpus_idle:count
        expr: |
          count by (cluster, scheduler, schedd, jobid) (
            min_over_time(uuid:rusage_job_gpu_idle:bool[15m]) == 1
            and last_over_time(uuid:rusage_job_gpu_idle:bool[3m])
          )

      # The scheduler's name for the owner comes first, since a node may know only a slot's user.
      # `bundle` puts the site's exemptions in place of the comment.
      - alert: RusageGpusHeldIdle
        expr: |
          jobid:rusage_job_gpus_idle:count
          * on (cluster, scheduler, schedd, jobid) group_right ()
          group by (cluster, scheduler, schedd, jobid, user) (
            last_over_time(rusage_cluster_job_info{user!=""}[15m])
            or on (cluster, scheduler, schedd, jobid) last_over_time(rusage_job_info[3m])
            or on (cluster, scheduler, schedd, jobid) jobid:rusage_job_gpus_idle:count
          )
          # exemptions
        for: 1h  # setting: gpu_idle_for
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.scheduler }} job {{ $labels.jobid }} leaves {{ $value }} of its GPUs idle"
          description: >-
            Job {{ $labels.jobid }}{{ with $labels.schedd }} of {{ . }}{{ end }} has been running
            nothing on {{ $value }} of the GPUs allocated to it. Other jobs may be waiting for them.
          runbook_url: runbooks/idle-gpus.md
          dashboard_url: /d/rusage-job?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-scheduler={{ $labels.scheduler | urlquery }}&var-jobid={{ $labels.jobid | urlquery }}

      # Separate from RusageNodeSourceStale, because that alert suppresses the node's CPU and memory
      # alerts, and a GPU fault should not.
      - alert: RusageNodeGpuSourceStale
        expr: |
          last_over_time(rusage_source_up{source="nvml"}[3m]) == 0
          unless on (cluster, node) node:rusage_scheduler_node:off
        for: 10m  # setting: gpu_stale_for
        labels:
          severity: warning
        annotations:
          summary: The node exporter on {{ $labels.instance }} cannot read its GPUs
          description: >-
            The GPU driver on {{ $labels.instance }} fails or does not answer. Its jobs have no GPU
            series, and may have no working GPUs. CPU and memory are still measured.
          runbook_url: runbooks/gpu-driver.md
          dashboard_url: /d/rusage-data-quality?var-cluster={{ or $labels.cluster "$__all" | urlquery }}&var-instance={{ $labels.instance | urlquery }}
