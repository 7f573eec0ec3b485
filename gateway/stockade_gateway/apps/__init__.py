"""Apps: web servers deployed from git, each in a sandbox of its own."""
