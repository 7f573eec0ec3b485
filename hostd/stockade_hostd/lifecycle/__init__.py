"""A sandbox's life: starting, changing, measuring and stopping it."""
