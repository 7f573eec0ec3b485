"""What the command offers. Only the command that is asked for is imported, which keeps start-up short."""

from collections.abc import Mapping
from typing import NamedTuple

ENTRY_POINTS = "stockade.commands"


class Commands(NamedTuple):
    """One package's commands. An entry point in `stockade.commands` names one of these."""

    package: str
    panels: Mapping[str, Mapping[str, tuple[str, str]]]
    """By heading and name: the `module:attribute` of a function or a Typer group, and one line of help."""
    extras: Mapping[str, str]
    """The extra that a command needs, by its name."""
    errors: tuple[type[Exception], ...] = ()
    """What its commands raise to end with a message."""

    def offers(self, name: str) -> bool:
        return any(name in commands for commands in self.panels.values())


_PANELS = {
    "Sandboxes": {
        "run": ("running:run", "Run a file in a new sandbox."),
        "create": ("sandboxes:create", "Start a sandbox and print its id."),
        "exec": ("running:exec_command", "Run a command in a sandbox."),
        "shell": ("terminal:shell", "Open a terminal in a sandbox."),
        "ssh": ("ssh:ssh", "Reach a sandbox with ssh, scp, rsync or an editor."),
        "cp": ("copying:cp", "Copy files into or out of a sandbox."),
        "ls": ("listing:ls", "List sandboxes."),
        "outcome": ("sandboxes:outcome", "Say how a sandbox ended, and what it was denied."),
        "ttl": ("sandboxes:ttl", "Move a sandbox's deadline."),
        "rm": ("sandboxes:rm", "Delete sandboxes."),
        "fork": ("snapshots:fork", "Copy a running sandbox."),
        "pause": ("snapshots:pause", "Stop a sandbox's processors."),
        "resume": ("snapshots:resume", "Let a paused sandbox go on."),
        "hibernate": ("snapshots:hibernate", "Move a sandbox to sealed storage."),
        "wake": ("snapshots:wake", "Bring a hibernated sandbox back."),
        "snapshot": ("snapshots:app", "Save, list and delete snapshots."),
        "code": ("code:app", "Run code in an interpreter that keeps its state."),
        "mcp": ("mcp:serve", "Give an AI agent sandboxes over MCP."),
    },
    "Storage": {
        "volume": ("storage:volumes", "Manage durable volumes."),
        "deletion": ("storage:deletions", "Read deletion receipts."),
        "encryption": ("storage:encryption", "Show and rotate encryption keys."),
    },
    "Images": {
        "template": ("templates:app", "Build, approve, scan and rebake images."),
    },
    "Network": {
        "egress": ("egress:app", "Say what sandboxes may reach."),
        "secret": ("secrets:app", "Manage credentials that guests use but never hold."),
        "ports": ("ports:ports", "List the ports that a sandbox listens on."),
        "url": ("ports:url", "Print an expiring URL for a port."),
        "forward": ("ports:forward", "Carry TCP from a local port into a sandbox."),
    },
    "Hosting": {
        "app": ("apps:app", "Deploy web servers from git."),
        "database": ("databases:app", "Manage PostgreSQL databases."),
    },
    "Fleet": {
        "host": ("hosts:app", "Add, drain and remove hosts."),
    },
    "Access": {
        "grant": ("grants:app", "Say who may use each secret, database and app."),
        "login": ("login:login", "Sign in with your company's identity."),
        "logout": ("login:logout", "End that session."),
        "sso": ("sign_in:provider", "Set the org's identity provider."),
        "person": ("sign_in:people", "List and remove people who have signed in."),
        "workload": ("sign_in:workloads", "Let CI jobs and pods in without a stored key."),
        "org": ("identity:orgs", "Manage orgs."),
        "key": ("identity:keys", "Manage API keys."),
        "operator": ("operators:app", "Manage operators, and break glass."),
    },
    "Evidence": {
        "audit": ("audit:app", "Read, export and verify the log."),
        "evidence": ("evidence:app", "Evaluate the controls and write evidence packs."),
        "answers": ("answers:app", "Check the answer library, and fill questionnaires from it."),
    },
}
CLIENT = Commands("stockade.cli", _PANELS, {"answers": "answers", "mcp": "mcp"})
