# Totals of each job and user, from the nodes' own series: for a cluster that is beyond one
# controller exporter, or whose nodes it cannot reach. Works on Prometheus and with vmalert.
groups:
  - name: rusage-totals
    rules:
      # Where this exists, the alerts do not ask for the controller exporter's totals.
      - record: cluster:rusage_totalled_nodes:count
        expr: count by (cluster) (rusage_exporter_build_info{command="node"})

      # The start of the present run. Only running parts count, since those of a requeued job's
      # last run linger beside them.
      - record: jobid:rusage_start_time_seconds:min
        expr: |
          min by (cluster, scheduler, schedd, jobid) (
            rusage_job_start_time_seconds unless rusage_job_end_time_seconds
          )
          or last_over_time(jobid:rusage_start_time_seconds:min[15m])
            and on (cluster, scheduler, schedd, jobid) rusage_job_start_time_seconds
          or min by (cluster, scheduler, schedd, jobid) (rusage_job_start_time_seconds)

      # When each node's part was last known to run. It is kept for as long as any node has the job.
      - record: instance_jobid:rusage_alive_timestamp_seconds:last
        expr: |
          max by (cluster, scheduler, schedd, jobid, instance) (rusage_job_end_time_seconds)
          or time() + 0 * max by (cluster, scheduler, schedd, jobid, instance) (
            rusage_job_start_time_seconds
          )
          or last_over_time(instance_jobid:rusage_alive_timestamp_seconds:last[15m])
            and on (cluster, scheduler, schedd, jobid) rusage_job_start_time_seconds

      # A node that goes silent or finishes early keeps its last figure, so the total does not fall.
      # A part that was over before the present run began is of an earlier one.
      - record: instance_jobid:rusage_cpu_seconds:last
        expr: |
          (
            sum by (cluster, scheduler, schedd, jobid, instance) (rusage_job_cpu_seconds_total)
            or last_over_time(instance_jobid:rusage_cpu_seconds:last[15m])
          )
          and instance_jobid:rusage_alive_timestamp_seconds:last
            >= on (cluster, scheduler, schedd, jobid) group_left ()
            jobid:rusage_start_time_seconds:min

      - record: jobid:rusage_cpu_seconds:sum
        expr: sum by (cluster, scheduler, schedd, jobid) (instance_jobid:rusage_cpu_seconds:last)

      # Old cgroup v1 kernels do not tell shared memory from the cache.
      - record: jobid:rusage_memory_used_bytes:sum
        expr: |
          sum by (cluster, scheduler, schedd, jobid) (
            rusage_job_memory_rss_bytes + rusage_job_memory_shmem_bytes
            or rusage_job_memory_rss_bytes
          )

      - record: jobid:rusage_memory_swap_bytes:sum
        expr: sum by (cluster, scheduler, schedd, jobid) (rusage_job_memory_swap_bytes)

      - record: jobid:rusage_tasks:sum
        expr: sum by (cluster, scheduler, schedd, jobid) (rusage_job_tasks)

      - record: jobid:rusage_cpus:sum
        expr: sum by (cluster, scheduler, schedd, jobid) (rusage_job_cpus)

      - record: jobid:rusage_memory_limit_bytes:sum
        expr: sum by (cluster, scheduler, schedd, jobid) (rusage_job_memory_limit_bytes)

      # One user for each job, even if its nodes differ: one may know only the uid.
      - record: jobid:rusage_info:owner
        expr: |
          topk by (cluster, scheduler, schedd, jobid) (
            1, count by (cluster, scheduler, schedd, jobid, user) (rusage_job_info)
          ) * 0 + 1

      - record: user:rusage_memory_used_bytes:sum
        expr: |
          sum by (cluster, scheduler, user) (
            jobid:rusage_memory_used_bytes:sum
              * on (cluster, scheduler, schedd, jobid) group_left (user) jobid:rusage_info:owner
          )

      # Of the jobs that run or linger now, so it falls as they leave.
      - record: user:rusage_cpu_seconds:sum
        expr: |
          sum by (cluster, scheduler, user) (
            jobid:rusage_cpu_seconds:sum
              * on (cluster, scheduler, schedd, jobid) group_left (user) jobid:rusage_info:owner
          )

      # Not increase(), which loses what a job used before its first scrape, and so all of a short
      # job. An old job with no earlier total is not new, and in these rules' own first minutes
      # every job would look so.
      - record: user:rusage_cpu_seconds:increase5m
        expr: |
          sum by (cluster, scheduler, user) (
            (
              jobid:rusage_cpu_seconds:sum
                - last_over_time(jobid:rusage_cpu_seconds:sum[1h] offset 5m) >= 0
              or jobid:rusage_cpu_seconds:sum
                and time() - jobid:rusage_start_time_seconds:min < 3600 / 4
            )
              * on (cluster, scheduler, schedd, jobid) group_left (user) jobid:rusage_info:owner
          )
          and on (cluster) cluster:rusage_totalled_nodes:count offset 5m
