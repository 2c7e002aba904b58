"""Who may write: the election, the fence around each term, and the work that must end with it."""
