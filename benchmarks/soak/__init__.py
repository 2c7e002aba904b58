"""Three replicas under steady edits and seeded faults. See docs/soak.md."""
