"""The HTTP face: what every route shares."""
