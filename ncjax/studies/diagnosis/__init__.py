"""Someone's ensemble in, a decomposition of its loss out."""
