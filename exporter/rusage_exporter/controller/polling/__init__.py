"""Asks every node for its jobs from one thread, so that a node which hangs costs only a socket."""
