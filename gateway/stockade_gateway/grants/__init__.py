"""Who may use each secret, database and app."""
