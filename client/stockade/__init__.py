"""The Stockade SDK."""
