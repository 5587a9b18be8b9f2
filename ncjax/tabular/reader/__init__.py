"""A user's file to a DataFrame."""
