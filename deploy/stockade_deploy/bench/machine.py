"""What the figures were measured on."""

import os
import re
from pathlib import Path

import grpc
import psutil

from stockade_protos.host.v1.host_pb2 import GetHostRequest
from stockade_protos.host.v1.host_pb2_grpc import HostServiceStub
from stockade_services.home import Home


def describe(home: Home) -> dict[str, object]:
    """The boundary is None where no hostd runs, which some figures do not need."""
    try:
        with grpc.insecure_channel(home.address("hostd")) as channel:
            host = HostServiceStub(channel).GetHost(GetHostRequest(), timeout=10).host
    except grpc.RpcError:
        host = None
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "boundary": host.boundary if host else None,
        "vmm_version": host.vmm_version if host else None,
        "cpu": model[1] if model else os.uname().machine,
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "kernel": os.uname().release,
        "load": round(os.getloadavg()[0], 2),
    }
