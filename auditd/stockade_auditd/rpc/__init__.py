"""auditd's gRPC services. Each parses, calls one use case and maps the result."""
