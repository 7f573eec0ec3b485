"""What runs inside a guest, and the recipes of the official templates."""
