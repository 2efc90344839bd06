"""What the `job` command makes of a job's totals: the text, and the advice."""
