"""The evidence of a daemon's leak: read its history, measure the growth, match it, write it up."""
