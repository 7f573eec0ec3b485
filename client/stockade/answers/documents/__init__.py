"""Questionnaires as files: each is read as grids of cells, and written back with only its answers changed."""
