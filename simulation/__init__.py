"""Real replicas on simulated time, against a model of the API server. See docs/simulation.md."""
