"""Election by a Lease, which expires unless it is renewed."""
