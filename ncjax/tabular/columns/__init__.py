"""A DataFrame to floats, and those to a member's inputs, in the same way in training and ever after."""
