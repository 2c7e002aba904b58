"""What every kind is made of, and its way to and from JSON."""
