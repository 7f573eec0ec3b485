"""`stockade audit`."""

import typer

from stockade.cli import audit_admin, audit_checking, audit_reading, audit_watching

app = typer.Typer(
    help="Read, export and verify the log. With --platform, an operator reaches the platform's own."
)

app.command()(audit_reading.events)
app.command()(audit_reading.trace)
app.command()(audit_reading.sample)
app.command()(audit_reading.checkpoint)
app.command()(audit_reading.proof)
app.command()(audit_checking.export)
app.command()(audit_checking.verify)
app.command()(audit_watching.watch)
app.command()(audit_watching.witnesses)
app.command()(audit_checking.pin)
app.command()(audit_admin.retention)
app.command()(audit_admin.rotate_keys)
app.command()(audit_admin.record_change)
app.command()(audit_admin.record_protection)
app.add_typer(audit_admin.holds, name="hold", no_args_is_help=True)
app.add_typer(audit_admin.webhooks, name="webhook", no_args_is_help=True)
