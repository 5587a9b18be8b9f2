"""Speed, accuracy and scale, measured beside the peers: `python -m benchmarks`."""
