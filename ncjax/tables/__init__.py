"""A user's file to a DataFrame, and a DataFrame to features."""
