"""Control results and evidence packs, from auditd."""
