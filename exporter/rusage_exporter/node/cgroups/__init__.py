"""Jobs that have a cgroup: finding it, naming its job, and reading it to the end."""
