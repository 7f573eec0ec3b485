"""Commands that run and inspect the services on this machine."""

import dataclasses
import json
import shlex
import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from stockade.cli.output import Json, note, print_json, print_table, printable
from stockade.home import DEFAULT_HOME
from stockade_deploy.access import read_access, read_endpoints
from stockade_deploy.errors import DeployError
from stockade_deploy.requirements import require_root, unsupported_system
from stockade_services.home import Home

if TYPE_CHECKING:
    from stockade_deploy.install import Install


def _install() -> "Install":
    require_root()  # Before the import, which needs Linux.
    from stockade_deploy.install import Install

    return Install(progress=note)


def up(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="The HTTP port; 0 picks a free one. Usually 8470.")
    ] = None,
    detach: Annotated[
        bool,
        typer.Option("--detach", "-d", help="Return once a create would succeed."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Start the five services, or those of them that are not running."""
    install = _install()
    # These end a start as Ctrl-C does, so that a half-started install is stopped again.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    # A shell's background job inherits an order to ignore this one.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    from stockade_deploy.firecracker import install_on_first_use

    install_on_first_use(install.home, note)
    started = install.up(port=port, supervised=detach)
    host, endpoints = install.host(), read_endpoints(install.home)
    url, boundary, warnings = (
        endpoints and endpoints.url,
        host and host.boundary,
        list(host.warnings if host else []),
    )
    for warning in warnings:
        note(f"Warning: {warning}")
    if as_json:
        home = str(install.home.path)
        print_json({"url": url, "home": home, "boundary": boundary, "started": started, "warnings": warnings})
    else:
        print(f"Stockade is {'ready' if started else 'already running'} at {url} ({boundary}).")
        option = "" if install.home.path == DEFAULT_HOME else f" --home {shlex.quote(str(install.home.path))}"
        print(f'To use it: eval "$(sudo stockade env{option})"')
    if not detach and started:
        _supervise(install)


def _supervise(install: "Install") -> None:
    from stockade_deploy.supervisor import supervise

    sys.stdout.flush()
    note("Press Ctrl-C to stop, as `stockade down` does.")
    try:
        supervise(install, note)
    except KeyboardInterrupt:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        note(str(install.down()))


def down() -> None:
    """Stop the services. Sandboxes that are persistent or set to hibernate are saved, others destroyed."""
    install = _install()
    note(str(install.down()))
    note(f"Nothing runs in {install.home.path}.")


def status(as_json: Json = False) -> None:
    """Show which services run, and which jobs are failing. The exit code is 3 unless all five are healthy."""
    install = _install()
    services = [dataclasses.asdict(service) for service in install.status()]
    running = all(service["healthy"] for service in services)
    endpoints, host = read_endpoints(install.home), install.host()
    url = endpoints.url if endpoints and endpoints.pid == install.pid("gateway") else None
    jobs = install.failing_jobs() if url else None
    if as_json:
        names = ("boundary", "vmm_version", "sandboxes", "disk_encryption")
        facts = host and {name: getattr(host, name) for name in names} | {"warnings": list(host.warnings)}
        home = str(install.home.path)
        print_json(
            {
                "home": home,
                "url": url,
                "running": running,
                "services": services,
                "host": facts,
                "failing_jobs": jobs,
            }
        )
    else:
        rows = [service | {"problems": "; ".join(service["problems"])} for service in services]
        print_table(rows, ["name", "pid", "healthy", "problems"])
        if url:
            print(f"\nURL: {url}")
        if host:
            print(f"Sandboxes: {host.sandboxes}, on {host.boundary} {host.vmm_version}")
        if jobs:
            print("\nFailing jobs, which are tried until they work:")
            print_table(jobs, ["kind", "arguments", "org_id", "created_at", "failures", "error"])
        elif url and jobs is None:
            note("Failing jobs could not be listed. Set STOCKADE_OPERATOR_KEY to an operator's key.")
        for warning in host.warnings if host else ():
            note(f"Warning: {warning}")
        if not running:
            note("`stockade up` starts whichever is not running, and `stockade logs` says what went wrong.")
            note("Under systemd, use `systemctl start stockade.target` and `journalctl -u 'stockade-*'`.")
    raise typer.Exit(0 if running else 3)


def logs(
    services: Annotated[list[str] | None, typer.Argument(help="Which services; all of them if none.")] = None,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, max=10**6, help="How many of each.")] = 100,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing new lines.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
) -> None:
    """Print the services' logs, merged by time."""
    install = _install()
    from stockade_deploy import logs as reader
    from stockade_deploy.daemon import DAEMONS, SUPERVISOR

    daemons = [install.daemon(name) for name in dict.fromkeys(services or (*DAEMONS, SUPERVISOR))]
    if not follow and not any(daemon.log.exists() for daemon in daemons):
        raise DeployError(f"There are no logs in {install.home.path}. Run `stockade up`, or give --home.")
    for entry in (reader.follow if follow else reader.recent)(daemons, lines):
        print(json.dumps(entry) if as_json else printable(reader.describe(entry)), flush=follow)


def env(
    operator: Annotated[bool, typer.Option("--operator", help="Add the operator's key.")] = False,
    as_json: Json = False,
) -> None:
    """Print the variables that point the Stockade, PandaStack and E2B SDKs at this install."""
    access = read_access(Home.resolve())
    variables = access.environment() | ({"STOCKADE_OPERATOR_KEY": access.operator_key} if operator else {})
    if as_json:
        print_json(variables)
        return
    for name, value in variables.items():
        print(f"export {name}={shlex.quote(value)}")


def doctor(
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")] = False,
    as_json: Json = False,
) -> None:
    """Check this host, with a remedy for each finding. The exit code is 1 if the services cannot start."""
    if problem := unsupported_system():
        raise DeployError(problem)
    from stockade_deploy.doctor import examine
    from stockade_hostd.settings import HostdSettings

    findings = examine(HostdSettings.load())
    passed = not any(finding.status in (("fail", "warn") if strict else ("fail",)) for finding in findings)
    if as_json:
        print_json({"ok": passed, "findings": [dataclasses.asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            print(printable(f"{finding.status:5} {finding.check:17} {finding.detail}"))
            if finding.remedy:
                print(printable(f"{'':23} Remedy: {finding.remedy}"))
    raise typer.Exit(0 if passed else 1)
