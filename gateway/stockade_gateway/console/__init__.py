"""The web console: read-only pages that the server renders, with no script and no outside asset."""
