"""`standfast plan`: what an operator's code would do to a cluster, with nothing stored."""
