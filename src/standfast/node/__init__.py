"""The node agent: Pods as host processes, with probes and a graceful shutdown."""
