"""The checks of `rusage-exporter doctor`. They run the exporters' own code, once."""
