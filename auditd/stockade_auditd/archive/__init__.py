"""A second copy of each log, in a bucket of its own, from which a restored database catches up."""
