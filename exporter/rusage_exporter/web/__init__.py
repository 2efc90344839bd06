"""The HTTP server and the exposition formats."""
