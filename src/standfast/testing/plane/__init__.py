"""A real Kubernetes control plane on this machine, and the programs that it needs."""
