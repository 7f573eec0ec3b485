"""Durable deletion jobs, and the receipts that say what went, when and how."""
