"""How runs get done on a machine: the engines, and `train`, `fit`, `sweep` and `predict`, which call them."""
