"""The client's own HTTP/1.1 connections, with deadlines and retries."""
