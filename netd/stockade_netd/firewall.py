"""One namespace's nftables table: applying it, and noticing when someone else has changed it."""

import asyncio
import hashlib
import subprocess
from pathlib import Path

from stockade_netd import netfilter
from stockade_netd.rulesets import TABLE
from stockade_services.guest_network import entered
from stockade_services.tasks import to_completion

_KEPT_DIGESTS = 64
# By ruleset. The same rules list the same in every namespace, so most slots need no `nft list` of their own.
_digests: dict[str, str] = {}


class FirewallError(OSError):
    pass


class Firewall:
    """Its plain methods block, and the caller runs one method at a time."""

    def __init__(self, namespace: Path, digest: str = "") -> None:
        self._namespace = namespace
        # Kept open, since closing a netfilter socket can wait for the kernel to finish a change.
        self._channel = netfilter.open_socket(namespace)
        self._checked_generation: int | None = None
        self.digest = digest
        """Of the table as netd last left it."""
        self.ruleset = ""
        """What this netd last replaced the table with."""

    def replace(self, ruleset: str) -> None:
        self.change(ruleset)
        self._checked_generation = netfilter.generation(self._channel)
        self.ruleset, self.digest = ruleset, _digests.get(ruleset) or self._read_digest()
        if len(_digests) >= _KEPT_DIGESTS:
            _digests.clear()
        _digests[ruleset] = self.digest

    def change(self, script: str) -> None:
        result = self._nft("-f", "-", script=script)
        if result.returncode != 0:
            raise FirewallError(f"nft refused the rules for {self._namespace}: {result.stderr.strip()[:500]}")

    async def has_drifted(self) -> bool:
        """The table is listed only if the kernel has counted a change since it was last looked at."""
        generation = netfilter.generation(self._channel)
        if generation == self._checked_generation:
            return False
        if await to_completion(asyncio.to_thread(self._read_digest)) != self.digest:
            return True
        self._checked_generation = generation
        return False

    def close(self) -> None:
        self._channel.close()

    def _read_digest(self) -> str:
        # Terse leaves out the set of resolved addresses, which changes with every look-up.
        listing = self._nft("--stateless", "--terse", "--numeric", "list", "table", *TABLE.split())
        return hashlib.sha256(listing.stdout.encode()).hexdigest()

    def _nft(self, *arguments: str, script: str = "") -> subprocess.CompletedProcess[str]:
        with entered(self._namespace):
            try:
                return subprocess.run(
                    ["nft", *arguments], input=script, capture_output=True, text=True, timeout=60
                )
            except FileNotFoundError:
                raise FirewallError("the nft program is not on PATH; install the nftables package") from None
