"""The PandaStack calls that Stockade does not serve."""
