"""The exporter beside the scheduler: poll, aggregate, watch daemons, publish."""
