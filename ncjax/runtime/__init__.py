"""The machine: its cores, memory and processes, random keys, progress and messages, and what we ask of XLA."""
