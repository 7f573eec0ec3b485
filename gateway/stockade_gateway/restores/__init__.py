"""What a gateway does before it serves from a restored database, and the check of such a database."""
