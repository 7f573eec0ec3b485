"""The machine that hostd runs on, and what it sets aside for each VMM."""
