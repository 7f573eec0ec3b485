"""`python -m stockade_deploy.kubernetes.node POD SECRET_DIRECTORY`: one host's pod that a drain evicts.

A drain leaves the pods of a DaemonSet alone, and waits for this one, which hibernates the lasting sandboxes
before it goes. Until then it copies the host's identity to the node, as a DaemonSet cannot mount a different
Secret on each.
"""

import signal
import sys
from pathlib import Path

import httpx

from stockade_deploy.kubernetes.api import namespace_client
from stockade_deploy.shutdown import save_sandboxes
from stockade_hostd.host.layout import Layout
from stockade_services import logs
from stockade_services.home import Home

_TICK_SECONDS = 2
log = logs.get_logger()


def copy_identity(source: Path, target: Path) -> None:
    target.mkdir(mode=0o700, exist_ok=True)
    for file in filter(Path.is_file, source.iterdir()):
        content, copy, draft = file.read_bytes(), target / file.name, target / ".draft"
        if not copy.exists() or copy.read_bytes() != content:
            draft.touch(0o600)
            draft.write_bytes(content)
            draft.replace(copy)


def node_is_going(api: httpx.Client, pod: str) -> bool:
    """Why this pod was told to stop. A roll deletes it, a drain evicts it, and a shutdown does neither."""
    try:
        reply = api.get(f"/pods/{pod}")
        if reply.status_code == httpx.codes.NOT_FOUND:
            return False
        found = reply.raise_for_status().json()
    except httpx.HTTPError as error:
        log.warning("the cluster does not say why this pod stops", error=str(error))
        return True  # A hibernation that was not needed loses nothing.
    conditions = {each["type"]: each["status"] for each in found["status"].get("conditions", ())}
    return conditions.get("DisruptionTarget") == "True" or "deletionTimestamp" not in found["metadata"]


def main(pod: str, secret: Path) -> None:
    home = Home.resolve()
    logs.configure("node", "info")
    drained = Layout(home).drained
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    while True:
        copy_identity(secret, home.path / "identity")
        drained.unlink(missing_ok=True)  # Each time, as the pod before this one may still be stopping.
        if signal.sigtimedwait({signal.SIGTERM}, _TICK_SECONDS):
            break
    with namespace_client() as api:
        if not node_is_going(api, pod):
            return
    drained.parent.mkdir(exist_ok=True)
    drained.touch()
    log.info("the node is going down", hibernated=save_sandboxes(home, log.info))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
