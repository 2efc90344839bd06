# Series for graphs that would otherwise read every job or user at every step.
groups:
  - name: rusage-dashboards
    rules:
      # The jobs are those of scheduler:rusage_job_coverage_ratio:avg.
      - record: scheduler:rusage_job_coverage_ratio:min
        expr: |
          min by (cluster, scheduler) (
            max by (cluster, scheduler, schedd, jobid) (
              rusage_cluster_job_coverage_ratio
              and last_over_time(rusage_cluster_job_coverage_ratio[3m] offset 5m)
              unless rusage_cluster_job_end_time_seconds
            )
          )

      # The share of the allocated time whose usage is not known. There is no measured time at all
      # until one job has some. Without a state directory, a restart makes the counters jump.
      - record: resource:rusage_unmeasured_ratio:rate20m
        expr: |
          max by (cluster, scheduler) (
            clamp_min(
              1 - (
                sum without (user) (rate(rusage_user_measured_allocated_cpu_seconds_total[20m]))
                or 0 * sum without (user) (rusage_user_allocated_cpu_seconds_total)
              ) / (sum without (user) (rate(rusage_user_allocated_cpu_seconds_total[20m])) > 0),
              0
            )
            unless on (cluster, instance) changes(rusage_exporter_start_time_seconds[20m]) > 0
          )
        labels:
          resource: cpu

      - record: resource:rusage_unmeasured_ratio:rate20m
        expr: |
          max by (cluster, scheduler) (
            clamp_min(
              1 - (
                sum without (user) (rate(rusage_user_measured_allocated_gpu_seconds_total[20m]))
                or 0 * sum without (user) (rusage_user_allocated_gpu_seconds_total)
              ) / (sum without (user) (rate(rusage_user_allocated_gpu_seconds_total[20m])) > 0),
              0
            )
            unless on (cluster, instance) changes(rusage_exporter_start_time_seconds[20m]) > 0
          )
        labels:
          resource: gpu

  # A share over days reads two counters of every user. These copies have a quarter of the samples.
  - name: rusage-dashboards-sparse
    interval: 2m
    rules:
      - record: sparse:rusage_user_allocated_cpu_seconds_total
        expr: rusage_user_allocated_cpu_seconds_total
      - record: sparse:rusage_user_measured_allocated_cpu_seconds_total
        expr: rusage_user_measured_allocated_cpu_seconds_total
      - record: sparse:rusage_user_cpu_seconds_total
        expr: rusage_user_cpu_seconds_total
      - record: sparse:rusage_user_allocated_memory_byte_seconds_total
        expr: rusage_user_allocated_memory_byte_seconds_total
      - record: sparse:rusage_user_memory_used_byte_seconds_total
        expr: rusage_user_memory_used_byte_seconds_total
      - record: sparse:rusage_user_measured_allocated_gpu_seconds_total
        expr: rusage_user_measured_allocated_gpu_seconds_total
      - record: sparse:rusage_user_busy_gpu_seconds_total
        expr: rusage_user_busy_gpu_seconds_total
