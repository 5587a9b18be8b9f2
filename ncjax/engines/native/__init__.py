"""The native engine: a small C kernel for MLPs and forests, and the Python that feeds it."""
