# Totals for each job and user, computed from the nodes' own series. Use them if the cluster is too
# large for one controller exporter, or if that cannot reach the nodes. They work on Prometheus and
# with vmalert. See docs/alerts.md.
groups:
  - name: rusage-totals
    rules:
      # While this series exists, the alerts do not expect totals from the controller exporter.
      - record: cluster:rusage_totalled_nodes:count
        expr: count by (cluster) (rusage_exporter_build_info{command="node"})

      # When the job's current run started. Only nodes where it is running count, because the series
      # of a requeued job's previous run linger for a while.
      - record: jobid:rusage_start_time_seconds:min
        expr: |
          min by (cluster, scheduler, schedd, jobid) (
            rusage_job_start_time_seconds unless rusage_job_end_time_seconds
          )
          or last_over_time(jobid:rusage_start_time_seconds:min[15m])
            and on (cluster, scheduler, schedd, jobid) rusage_job_start_time_seconds
          or min by (cluster, scheduler, schedd, jobid) (rusage_job_start_time_seconds)

      # When the job was last known to be running on each node. Kept while any node still has the
      # job.
      - record: instance_jobid:rusage_alive_timestamp_seconds:last
        expr: |
          max by (cluster, scheduler, schedd, jobid, instance) (rusage_job_end_time_seconds)
          or time() + 0 * max by (cluster, scheduler, schedd, jobid, instance) (
            rusage_job_start_time_seconds
          )
          or last_over_time(instance_jobid:rusage_alive_timestamp_seconds:last[15m])
            and on (cluster, scheduler, schedd, jobid) rusage_job_start_time_seconds

      # A node that stops answering or finishes early keeps its last value, so the total does not
      # fall. A node that finished before the current run started belongs to an earlier run, and is
      # left out.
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

      # Old cgroup v1 kernels do not report shared memory separately from the page cache.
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

      # Picks one user for each job even if its nodes disagree, as when one node knows only the uid.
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

      # Covers only jobs that are running or have just ended, so it falls as their series go away.
      - record: user:rusage_cpu_seconds:sum
        expr: |
          sum by (cluster, scheduler, user) (
            jobid:rusage_cpu_seconds:sum
              * on (cluster, scheduler, schedd, jobid) group_left (user) jobid:rusage_info:owner
          )

      # increase() would lose what a job used before its first scrape, which is all of a short job.
      # A job with no earlier total counts in full only if it started recently. Nothing is recorded
      # in the first five minutes after the rules are loaded, when no job has an earlier total.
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
