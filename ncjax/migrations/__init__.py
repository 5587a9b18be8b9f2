"""Stored data of earlier releases in, today's data out. Nothing outside this package knows of those releases."""
