"""Runs netd, or with --teardown removes every namespace that it made."""

import argparse
import asyncio
import os
import shutil
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from stockade_netd.datagrams import DatagramRelay
from stockade_netd.drift import HubFirewall
from stockade_netd.lease_store import LeaseStore
from stockade_netd.leases import Leases
from stockade_netd.proxy import Proxy
from stockade_netd.resolver import Resolver
from stockade_netd.rulesets import PROXY_ADDRESS
from stockade_netd.servicer import NetServicer
from stockade_netd.settings import Settings
from stockade_netd.sockets import hub_socket
from stockade_netd.topology import Topology
from stockade_protos.net.v1.net_pb2_grpc import add_NetServiceServicer_to_server
from stockade_services.announcement import service_started
from stockade_services.config import ConfigError
from stockade_services.destinations import Destinations, DestinationSettings
from stockade_services.guest_network import RESOLVER_ADDRESS
from stockade_services.outbox import Outbox
from stockade_services.serving import Server, run_daemon
from stockade_services.tasks import Tasks

_POST_RECORDS_SECONDS = 0.25


@asynccontextmanager
async def daemon(settings: Settings) -> AsyncIterator[None]:
    home, (topology, store) = settings.home, _host_state(settings)
    destinations = Destinations(DestinationSettings.load(home))
    async with AsyncExitStack() as stack:
        outbox = await stack.enter_async_context(Outbox.open(settings))
        await outbox.post(service_started(settings))
        store.open()
        await asyncio.to_thread(topology.build_hub)
        hub = HubFirewall(topology.hub, store.hub_digest, home.instance, outbox)
        await hub.start()
        leases = Leases(settings, topology, store, destinations.rules, outbox)
        await leases.adopt()
        stack.push_async_callback(leases.stop)

        lookups = stack.enter_context(hub_socket(topology.hub, socket.SOCK_DGRAM, (RESOLVER_ADDRESS, 53)))
        datagrams = stack.enter_context(hub_socket(topology.hub, socket.SOCK_DGRAM, PROXY_ADDRESS))
        streams = stack.enter_context(hub_socket(topology.hub, socket.SOCK_STREAM, PROXY_ADDRESS))
        streams.listen(4096)

        tasks = await stack.enter_async_context(Tasks())
        resolver = Resolver(destinations)
        proxy, relay = Proxy(destinations, resolver), DatagramRelay(topology.hub)
        tasks.keep(lambda: resolver.serve(lookups, leases.at), name="resolver")
        tasks.keep(lambda: proxy.serve(streams, leases.at), name="proxy")
        tasks.keep(lambda: relay.serve(datagrams, leases.at), name="datagrams")
        tasks.keep(leases.pool.keep_full, name="pool")
        tasks.every(_POST_RECORDS_SECONDS, leases.await_records, name="records")
        tasks.every(settings.drift_check_seconds, hub.repair_drift, name="hub-drift")
        tasks.every(settings.drift_check_seconds, leases.repair_drift, name="slot-drift")

        server = Server()
        add_NetServiceServicer_to_server(NetServicer(leases), server.grpc)
        async with server.listen(home.address("netd")):
            yield


def _host_state(settings: Settings) -> tuple[Topology, LeaseStore]:
    return Topology(settings.home.run / "netns", settings.subnet), LeaseStore(settings.home.run / "leases")


def main() -> None:
    parser = argparse.ArgumentParser("stockade_netd", description=__doc__)
    parser.add_argument("--teardown", action="store_true", help="run this once netd has stopped")
    teardown = parser.parse_args().teardown
    settings = Settings.load()
    if os.geteuid() != 0:
        raise ConfigError("netd makes network namespaces, so it must run as root.")
    if teardown:
        topology, store = _host_state(settings)
        topology.destroy_all()
        store.destroy()
    elif shutil.which("nft") is None:
        raise ConfigError("netd needs the nft program on PATH. Install the nftables package.")
    else:
        run_daemon(settings, daemon)


if __name__ == "__main__":
    main()
