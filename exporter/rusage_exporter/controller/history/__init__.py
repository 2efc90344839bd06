"""Running totals and ended jobs, kept through restarts."""
