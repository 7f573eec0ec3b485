"""`stockade mcp`."""

from typing import Annotated

import typer

from stockade import AsyncClient
from stockade.cli import options
from stockade.mcp_server import Rules, build_server


def serve(
    template: Annotated[
        str, typer.Option("--template", "-t", help="The default template.")
    ] = "code-interpreter",
    ttl: Annotated[int, typer.Option(min=1, help="Each sandbox's deadline, in seconds.")] = 1800,
    max_sandboxes: Annotated[int, typer.Option(min=1, help="How many the agent can have at once.")] = 16,
    policy: options.Policy = None,
    allow: options.Allow = None,
) -> None:
    """Give an AI agent sandboxes, code, files and forks, as an MCP server on standard input and output."""
    rules = Rules(template, ttl, max_sandboxes, options.egress(policy, allow))
    build_server(AsyncClient(), rules).run()
