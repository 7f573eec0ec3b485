"""The process that serves sealed bundles to VMMs as files. It outlives snapshotd."""
