"""`standfast demo`: the incidents, replayed against real replicas and checked."""
