"""Templates: the registry of images that sandboxes start from, and how they are built and kept patched."""
