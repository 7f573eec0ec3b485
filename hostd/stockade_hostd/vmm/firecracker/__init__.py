"""The driver for Firecracker, which only ever runs under its jailer."""
