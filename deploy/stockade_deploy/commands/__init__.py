"""The server's commands, which `stockade` finds by entry point. This module imports none of them."""

from stockade.cli.table import Commands
from stockade_services.errors import StockadeError

_PANELS = {
    "This machine": {
        "up": ("install:up", "Start the five services."),
        "down": ("install:down", "Save lasting sandboxes, and stop the services."),
        "status": ("install:status", "Show which services run."),
        "logs": ("install:logs", "Print the services' logs."),
        "env": ("install:env", "Print the variables that point the SDKs here."),
        "firecracker": ("firecracker:app", "Install or qualify a Firecracker release."),
        "doctor": ("install:doctor", "Check this host, with a remedy for each finding."),
        "selftest": ("selftest:selftest", "Test this host with real guests, and record the result."),
        "bench": ("bench:bench", "Measure what the services add to the bare VMM."),
        "backup": ("backup:app", "Back up, test and restore the databases and keys."),
        "archive": ("archive:app", "Hold an export to the checkpoints in the log's archive."),
        "certs": ("certs:app", "Issue and rotate a fleet's certificates."),
        "gate": ("gate:gate", "Classify a change, and demand its security impact record."),
    },
}
COMMANDS = Commands(
    __name__, _PANELS, {name: "server" for panel in _PANELS.values() for name in panel}, (StockadeError,)
)
