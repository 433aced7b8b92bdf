"""Hosts the roles on Ray. Nothing outside this package imports it."""
