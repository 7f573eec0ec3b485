"""auditd: the log, its checkpoints and the evidence drawn from it."""
