# Turns the results of `heap-scan` into a rate of loss, for the leak alerts in
# daemon-memory.rules.yml. docs/heap-scan.md has the method and its limits.
groups:
  - name: rusage-daemon-heap
    interval: 1m
    rules:
      # What was lost since the scan before. Each scan's figure stands for 15 minutes. The first
      # scan after a restart counts from 0, so restarts hide nothing. A scan belongs to the life
      # that it was published with, also after a missed scrape or the next restart.
      - record: daemon:rusage_heap_lost_bytes:rise15m
        expr: |
          last_over_time(rusage_daemon_heap_lost_bytes[15m]) and (
            rusage_daemon_start_time_seconds and rusage_daemon_heap_lost_bytes
            or last_over_time(
              (rusage_daemon_start_time_seconds and rusage_daemon_heap_lost_bytes)[15m:1m]
            )
          ) > (
            last_over_time(rusage_daemon_heap_scan_timestamp_seconds[1d] offset 15m)
            or last_over_time(rusage_daemon_heap_scan_timestamp_seconds[15m]) - 900
          )
          or last_over_time(rusage_daemon_heap_lost_bytes[15m])
            - last_over_time(rusage_daemon_heap_lost_bytes[1d] offset 15m)

      # In a healthy daemon, a few blocks seem lost in one scan and not in the next.
      - record: daemon:rusage_heap_lost_bytes:gain15m
        expr: daemon:rusage_heap_lost_bytes:rise15m > 8192

      # More than 31 minutes of gains take three scans, which one mishap cannot fill. A steady leak
      # has them within 75 minutes, and its rate is their median. One in bursts gets six hours, and
      # its largest half hour is left out, since a burst can span a scan. In both, most of what was
      # gained must have stayed lost.
      - record: daemon:rusage_heap_lost_bytes_per_hour:rate
        expr: |
          4 * quantile_over_time(0.5, daemon:rusage_heap_lost_bytes:gain15m[75m:1m])
            and count_over_time(daemon:rusage_heap_lost_bytes:gain15m[75m:1m]) > 31
            and sum_over_time(daemon:rusage_heap_lost_bytes:rise15m[75m:1m])
              > sum_over_time(daemon:rusage_heap_lost_bytes:gain15m[75m:1m]) / 2
          or (
            sum_over_time(daemon:rusage_heap_lost_bytes:rise15m[6h:1m]) / 15
              - max_over_time((
                daemon:rusage_heap_lost_bytes:rise15m + daemon:rusage_heap_lost_bytes:rise15m offset 15m
              )[6h:1m])
          ) / 6 > 8192
            and count_over_time(daemon:rusage_heap_lost_bytes:gain15m[6h:1m]) > 31
            and sum_over_time(daemon:rusage_heap_lost_bytes:rise15m[6h:1m])
              > sum_over_time(daemon:rusage_heap_lost_bytes:gain15m[6h:1m]) / 2

      # All that this life has lost, or all the lives of the last day if that is more.
      - record: daemon:rusage_heap_lost_bytes:total
        expr: |
          sum_over_time(daemon:rusage_heap_lost_bytes:rise15m[1d:1m]) / 15
            > last_over_time(rusage_daemon_heap_lost_bytes[1h])
          or last_over_time(rusage_daemon_heap_lost_bytes[1h])

      # The last condition excludes a fixed loss at each start, however often the daemon starts.
      - record: daemon:rusage_heap_lost_bytes_per_hour:evidence
        expr: |
          daemon:rusage_heap_lost_bytes_per_hour:rate
          and daemon:rusage_heap_lost_bytes:total >= 1048576 * 1  # setting: leak_lost_least_mib
          and max_over_time(rusage_daemon_heap_lost_bytes[6h])
            - min_over_time(rusage_daemon_heap_lost_bytes[6h])
            > daemon:rusage_heap_lost_bytes_per_hour:rate / 16

      - record: daemon:rusage_heap_lost_bytes_per_hour:urgent
        expr: |
          daemon:rusage_heap_lost_bytes_per_hour:evidence
            >= 1048576 * 2  # setting: leak_lost_page_mib_per_hour

      # The ticket and the page. Both outlast a pause in the leak or in the scans. They begin in the
      # same evaluation, so that a page is not announced by a ticket.
      - record: daemon:rusage_heap_lost_bytes_per_hour:rising
        expr: last_over_time(daemon:rusage_heap_lost_bytes_per_hour:evidence[2h])

      - record: daemon:rusage_heap_lost_bytes_per_hour:fast
        expr: last_over_time(daemon:rusage_heap_lost_bytes_per_hour:urgent[2h])

      # For the message. The exporter publishes only the sizes that hold most of the lost bytes.
      - record: daemon:rusage_heap_lost_blocks:largest
        expr: topk without (size, type) (5, max_over_time(rusage_daemon_heap_lost_blocks[8h]))
