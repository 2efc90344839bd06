"""The exporter on each compute node: discover, sample, keep ended jobs, publish."""
