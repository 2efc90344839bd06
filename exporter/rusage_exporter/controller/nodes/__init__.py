"""Fetches every node's report from one thread, so that a node which hangs costs only a socket."""
