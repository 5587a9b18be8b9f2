"""Stored data of earlier formats in, today's data out. Nothing here may change, as what it reads cannot.

`saved.py` calls it for files and pickles, and `checkpoint.py` for checkpoints. It imports no other room.
"""
