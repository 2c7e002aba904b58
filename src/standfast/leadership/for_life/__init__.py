"""Leader-for-life: a ConfigMap that is owned by the leader's Pod."""
