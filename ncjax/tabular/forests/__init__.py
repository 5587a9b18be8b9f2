"""Trees as members: their leaves at any strength, and scikit-learn's trees as a `Model`."""
