"""Prometheus exporter for batch clusters.

The interface is the `rusage-exporter` command, with its flags, routes and metrics. Every module
in this package is internal.
"""

__version__ = "0.3.0"
