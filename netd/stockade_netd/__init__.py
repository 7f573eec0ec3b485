"""netd: the network of one host's sandboxes."""
