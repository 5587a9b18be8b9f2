"""Training: one step, and the loops, engines and host-side drivers around it."""
