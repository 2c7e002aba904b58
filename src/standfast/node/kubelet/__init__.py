"""The kubelet's routes for logs, exec and port forwards, which the API server calls."""
