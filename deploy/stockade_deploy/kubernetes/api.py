"""The cluster's API, as this pod's service account."""

import os
import ssl
from pathlib import Path

import httpx

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def namespace_client(account: Path = ACCOUNT) -> httpx.Client:
    """Paths are relative to the pod's namespace. Make one for each use, as the token is rotated."""
    server = httpx.URL(
        scheme="https",
        host=os.environ["KUBERNETES_SERVICE_HOST"],
        port=int(os.environ["KUBERNETES_SERVICE_PORT"]),
        path=f"/api/v1/namespaces/{(account / 'namespace').read_text()}",
    )
    return httpx.Client(
        base_url=server,
        headers={"Authorization": f"Bearer {(account / 'token').read_text()}"},
        verify=ssl.create_default_context(cafile=account / "ca.crt"),
        trust_env=False,
        timeout=5,
    )
