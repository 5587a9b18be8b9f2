"""Stored data of earlier formats in, today's data out. Nothing here may change, as what it reads cannot.

`saved.py` calls it for files and pickles, and `checkpoint.py` for checkpoints.
A pickle of formats 1 to 3 arrives as live models and losses, so `pickles.py` alone handles such objects.
"""
