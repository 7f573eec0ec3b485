"""`python -m stockade_deploy.kubernetes.first_keys SECRET`, which runs before each gateway.

A gateway writes an install's first keys into its home, which goes with its pod. So this makes them first, and
no gateway starts until they are in a Secret.
"""

import asyncio
import json
import sys

from stockade_deploy.kubernetes.api import namespace_client
from stockade_gateway.core.peers import Peers
from stockade_gateway.identity.first_start import ensure_first_credentials
from stockade_gateway.wiring.daemon import opened
from stockade_gateway.wiring.settings import Settings
from stockade_services import fleet, logs


async def _ensure(settings: Settings) -> None:
    async with opened(settings, Peers(settings)) as gateway:
        await ensure_first_credentials(gateway.store, gateway.orgs, settings)


def main(secret: str) -> None:
    settings = Settings.load()
    logs.configure(settings.service, settings.log_level)
    with fleet.joined(settings):
        asyncio.run(_ensure(settings))
    # After a failure the container runs again in the same pod, and finds the file.
    if (made := settings.home.path / "credentials.json").exists():
        fields = {name: str(value) for name, value in json.loads(made.read_bytes()).items()}
        with namespace_client() as api:
            api.patch(
                f"/secrets/{secret}",
                json={"stringData": fields},
                headers={"Content-Type": "application/merge-patch+json"},
            ).raise_for_status()
        made.unlink()


if __name__ == "__main__":
    main(sys.argv[1])
