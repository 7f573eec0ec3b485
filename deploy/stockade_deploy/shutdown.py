"""Saving a host's lasting sandboxes before its daemons stop. systemd runs it as a program."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import grpc

from stockade_hostd.host.layout import Layout
from stockade_protos.host.v1 import host_pb2, host_pb2_grpc
from stockade_services.home import Home


@dataclass(frozen=True)
class Outcome:
    """What became of a host's sandboxes."""

    saved: int = 0
    kept: int = 0
    destroyed: int = 0

    def __str__(self) -> str:
        text = f"Sandboxes: {self.saved} saved, {self.destroyed} destroyed."
        if self.kept:
            text += (
                f" {self.kept} could not be saved: their memory is lost, and their files stay on this host, "
                "which stores them when it next starts."
            )
        return text


def save_sandboxes(home: Home, progress: Callable[[str], None], answer_seconds: float = 30) -> int:
    """Returns how many were hibernated. The rest, or all if hostd is down, will keep their disks."""
    saved = 0
    options = [("grpc.use_local_subchannel_pool", 1)]
    with suppress(grpc.RpcError), grpc.insecure_channel(home.address("hostd"), options) as channel:
        hostd = host_pb2_grpc.HostServiceStub(channel)
        # The saving itself has no deadline, so a hostd that hangs is found out first.
        hostd.GetHost(host_pb2.GetHostRequest(), timeout=answer_seconds)
        for step in hostd.SaveSandboxes(host_pb2.SaveSandboxesRequest()):
            saved = step.saved
            if step.lasting:
                progress(f"Hibernating sandboxes: {saved} of {step.lasting}")
    return saved


def outcome(home: Home, saved: int) -> Outcome:
    """After hostd's teardown."""
    try:
        return Outcome(saved, **json.loads(Layout(home).teardown_report.read_bytes()))
    except FileNotFoundError:
        return Outcome(saved)


if __name__ == "__main__":
    save_sandboxes(Home.resolve(None), lambda line: print(line, flush=True))
