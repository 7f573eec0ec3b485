import re
import subprocess
from pathlib import Path

import psutil

from tests.snapshotd.bundles import MIB, mapped, noise, open_memory, save, sealed


def test_pages_are_served_by_a_libfuse_of_another_name(run_snapshotd, tmp_path):
    """Debian 12 has libfuse3.so.3, and Debian 13 has libfuse3.so.4."""
    listed = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    name, path = re.search(r"(libfuse3\.so\.\d) .*=> (\S+)", listed).groups()
    renamed = tmp_path / "libfuse3.so.9"
    renamed.write_bytes(Path(path).read_bytes().replace(name.encode(), renamed.name.encode()))
    with run_snapshotd({"FUSE_LIBRARY_PATH": str(renamed)}) as snapshotd:
        bundle, memory = sealed(), noise(MIB)
        save(snapshotd, bundle, memory, tmp_path)
        with mapped(open_memory(snapshotd, bundle)) as restored:
            assert restored[:] == memory
        (page_server,) = psutil.Process(snapshotd.process.pid).children()
        loaded = {each.path for each in page_server.memory_maps() if "/libfuse3." in each.path}
        assert loaded == {str(renamed)}
