"""`standfast why`: asking a running operator about its passes."""
