"""hostd: the microVMs of one host."""
