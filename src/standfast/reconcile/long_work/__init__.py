"""Work that outlasts a pass: steps, timers and daemons."""
