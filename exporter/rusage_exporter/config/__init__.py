"""Flags and configuration files: how each is declared, parsed and checked."""
