"""The objects that an operator has declared, kept current by watches and by its own writes."""
