"""What every use case stands on: transactions, events, jobs and settings."""
