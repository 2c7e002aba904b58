"""The promises of docs/guarantees.md, each with just the exceptions that it names."""
