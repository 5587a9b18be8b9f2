"""Questions asked of ensembles: diagnosis, comparison, NC's relatives, the papers' experiments, and plots."""
