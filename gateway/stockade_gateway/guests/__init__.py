"""Commands and files inside a sandbox."""
