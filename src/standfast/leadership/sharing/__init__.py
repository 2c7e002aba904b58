"""`--share`: the replicas that stand for one lock divide the objects among them."""
