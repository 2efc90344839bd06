"""Compares what the schedulers recorded with what the nodes measured."""
