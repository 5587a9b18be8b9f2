"""Arrays in, arrays out: losses, rules, decompositions, bounds and gradient checks."""
