"""snapshotd: images and sealed snapshots, in object storage and in the host's cache."""
