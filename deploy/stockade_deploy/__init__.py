"""Starting, stopping and checking an install."""
