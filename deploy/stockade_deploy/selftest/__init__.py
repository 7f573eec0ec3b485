"""`stockade selftest`: real guests show whether this host runs them, and keeps them apart."""
