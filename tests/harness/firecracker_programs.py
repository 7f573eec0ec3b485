"""Stand-ins for `firecracker` and `jailer` that only tell their version, for unit tests."""


def write_programs(directory, version="1.15.1", jailer_version=None, suffix=""):
    directory.mkdir(parents=True, exist_ok=True)
    for name, shown in (("firecracker", version), ("jailer", jailer_version or version)):
        program = directory / f"{name}{suffix}"
        program.write_text(f"#!/bin/sh\necho '{name.title()} v{shown}'\n")
        program.chmod(0o755)
    return directory
