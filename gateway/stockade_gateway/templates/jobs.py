"""The registry's background work."""

from datetime import timedelta

from stockade_gateway.core.change import Job

HEAD_START = timedelta(seconds=3)
"""For the request that queues a job and then does its work at once, to hear how that ends."""


class RunBuild(Job, name="build"):
    build_id: str


class ScanGenerations(Job, name="scan"):
    """All that are due, since one run of the scanner serves many."""


class RollOut(Job, name="rollout"):
    generation: str


class WarmHost(Job, name="warm_host"):
    host_id: str


class Rebake(Job, name="rebake"):
    generation: str


class RemoveImage(Job, name="remove_image"):
    generation: str
