"""Adds up what the nodes measured: by part, by run, by job, and by user, account and partition."""
