"""Small pieces that every layer uses: errors, time, redaction."""
