"""How values read on a page, and where an id leads."""

import re
from collections.abc import Callable
from urllib.parse import quote, urlencode

import jinja2
from jinja2.runtime import Context
from markupsafe import Markup, escape

from stockade_gateway.core.principal import Principal, Scope

ENDINGS = {
    "client_kill": "Deleted on request",
    "ttl_expired": "Reached its deadline",
    "idle": "Idle for too long",
    "crashed": "Crashed",
    "create_failed": "Failed to start",
    "host_shutdown": "Its host was shut down",
    "host_decommissioned": "Its host was declared gone",
    "not_on_host": "Its host did not have it",
    "image_lost": "Its image was lost in a restore",
    "org_terminated": "Its org was terminated",
}
_ID = re.compile(
    r"(?P<generation>g[0-9a-f]{24})|(?P<event>[0-9A-Z]{26})|(?P<kind>[a-z]{2,4}_?)[a-z0-9]{20}", re.ASCII
)
_PAGES = {"sbx": "/console/sandboxes/", "db": "/console/databases/", "app": "/console/apps?q="}
_LONGEST_ID = 44


def audits(viewer: Principal | None) -> bool:
    return viewer is not None and (viewer.is_operator or Scope.AUDIT in viewer.scopes)


def _destination(viewer: Principal, text: str, is_resource: bool) -> str | None:
    found = _ID.fullmatch(text)
    kind = found["kind"] if found else None
    if found and found["generation"]:
        return f"/console/images?q={text}"
    if kind and kind in _PAGES and Scope.SANDBOXES in viewer.scopes:
        return _PAGES[kind] + text
    if not (audits(viewer) and text and (found or is_resource)):
        return None
    if found and found["event"]:
        return f"/console/events/{text}"
    if kind in ("sbx", "snap", "req_"):
        return f"/console/trace?id={text}"
    return "/console/events?" + urlencode({"resource" if is_resource else "text": text})


@jinja2.pass_context
def ident(context: Context, value: object, resource: bool = False) -> Markup:
    """An id becomes a link to the best page that this viewer may open. Other text stays as it is.

    `resource` says that the log has events about it, whatever it looks like.
    """
    text = str(value)
    if not (resource or _ID.fullmatch(text)):
        return escape(text)
    shown = Markup("<code>{}</code>").format(text if len(text) <= _LONGEST_ID else text[:_LONGEST_ID] + "…")
    target = context.get("viewer") and _destination(context["viewer"], text, resource)
    return Markup('<a href="{}">{}</a>').format(target, shown) if target else shown


def prose(message: str) -> Markup:
    """Errors mark a command with backticks."""
    pieces = re.split(r"`([^`]+)`", message)
    return Markup().join(Markup("<code>{}</code>").format(p) if i % 2 else p for i, p in enumerate(pieces))


def size(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{amount(count / 1024**power)} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def mib(count: float) -> str:
    return size(count * (1 << 20))


def amount(count: float) -> str:
    return f"{count:,.1f}".removesuffix(".0")


def duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{milliseconds:.0f} ms"
    if milliseconds < 60_000:
        return f"{milliseconds / 1000:.1f} s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "min"), (seconds, "s")][0 if days else 1 if hours else 2 :]
    return " ".join(f"{count} {unit}" for count, unit in parts[:2] if count)


def words(code: object) -> str:
    return str(code or "").replace("_", " ")


FILTERS: dict[str, Callable[..., object]] = {
    "amount": amount,
    "audits": audits,
    "duration": duration,
    "ending": lambda reason: ENDINGS.get(reason) or words(reason).capitalize(),
    "ident": ident,
    "mib": mib,
    "prose": prose,
    "segment": lambda text: quote(text, safe=""),
    "size": size,
    "words": words,
}
