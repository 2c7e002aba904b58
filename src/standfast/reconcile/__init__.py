"""From a change in the cache to a pass of the user's handler, and what is written after it."""
