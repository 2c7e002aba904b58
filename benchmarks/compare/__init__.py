"""standfast beside kopf and cloudcoil, doing the same work against one real API server."""
