"""The answer library for security questionnaires: checking it, and filling sheets from it."""
