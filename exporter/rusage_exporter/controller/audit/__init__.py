"""Compares what the schedulers claim with what the nodes measured."""
