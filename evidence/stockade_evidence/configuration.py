"""How the install was set at the end of a window, as its services recorded it. What they did not is None."""

from stockade_evidence.controls.control import Context
from stockade_evidence.controls.encryption import disk_encryption
from stockade_evidence.controls.record import Record
from stockade_evidence.entry import Json, format_time

NOT_VALIDATED = "No: it is not running in FIPS mode."
UNKNOWN_VALIDATION = "Not established: it runs in FIPS mode, and the operator must supply its certificate."


def configuration(context: Context) -> Json:
    history, end = context.history, context.window.end

    def last(name: str) -> Json | None:
        records = history.latest(name, end)
        return records[-1].details if records else None

    egress = {org: record.details for org, line in history.egress.items() if (record := line.at(end))}
    org_keys = {org: record.details for org, line in history.org_keys.items() if (record := line.at(end))}
    return {
        "hosts": [
            {
                "id": host.resource,
                "boundary": host.details.get("boundary"),
                "disk_encryption": disk_encryption(host),
            }
            for host in history.latest("host.started", end)
        ],
        "gateway": last("gateway.configured"),
        "storage": last("storage.configured"),
        "root_key": last("keys.configured"),
        "log": last("audit.configured"),
        "egress": {org: _only(details, "default_mode", "ceiling_mode") for org, details in egress.items()},
        "org_keys": {
            org: _only(details, "root_kind", "root_id", "customer_managed")
            for org, details in org_keys.items()
        },
    }


def in_force(context: Context) -> Json:
    """Each value that a setting had at some time in the window, and when the install's records begin."""
    history, window = context.history, context.window

    def held(name: str) -> list[Record]:
        return history.in_force(name, window)

    values = {
        "hosts": [
            {"id": host.resource, "boundary": host.details.get("boundary")}
            | {"disk_encryption": disk_encryption(host)}
            for host in held("host.started")
        ],
        "gateway": [_only(record.details, "tls") for record in held("gateway.configured")],
        "storage": [_only(record.details, "cipher", "tls") for record in held("storage.configured")],
        "root_key": [_only(record.details, "root_kind") for record in held("keys.configured")],
        "branch": [_only(record.details, "required_checks") for record in held("branch_protection.recorded")],
        "log": [record.details for record in held("audit.configured")],
        "egress": [
            {"org": org} | _only(record.details, "default_mode", "ceiling_mode")
            for org, line in history.egress.items()
            for record in line.during(window.start, window.end)
        ],
    }
    distinct = {name: list({repr(one): one for one in many}.values()) for name, many in values.items()}
    return distinct | {"recorded_since": history.began and format_time(history.began)}


def _only(details: Json, *names: str) -> Json:
    return {name: details.get(name) for name in names}


def data_at_rest(settings: Json, hosts: list[Json]) -> list[Json]:
    storage, root = settings["storage"] or {}, settings["root_key"] or {}
    gateway, log = settings["gateway"] or {}, settings["log"] or {}
    root_key = _named(root, "root_kind", "root_id")
    keys = f"Its own data key, under its org's key, under the root key ({root_key})"
    for org, key in settings["org_keys"].items():
        if key["customer_managed"]:
            keys += f"; for {org} the root is its own KMS key {key['root_id']}"
    sealed = f"Sealed with {storage['cipher']}" if "cipher" in storage else "Not recorded"
    disks = ", ".join(f"{host['id']}: {host['disk_encryption']}" for host in hosts) or "no host was used"
    not_sealed = "Not sealed by Stockade: it relies on the encryption of its disk or service"
    rows = [
        (
            "Snapshots, hibernated sandboxes, detached volumes, databases' backups and WAL, orgs' own images",
            _named(storage, "store_kind", "store_location", "region"),
            sealed,
            keys,
        ),
        ("Cached chunks of those", f"Each host: {_named(storage, 'cache_location')}", sealed, "As above"),
        (
            "Working disks, attached volumes, images in use",
            "Each host's disk",
            f"Disk encryption ({disks})",
            "The host's",
        ),
        ("Running guests' memory", "Each host's RAM", "Not encrypted: root on the host can read it", "None"),
        (
            "Orgs, sandbox labels, hashed API keys, wrapped keys, sealed secrets",
            _named(gateway, "database", "database_location"),
            f"{not_sealed}. Keys and secrets in it are sealed",
            "The org and root keys, for keys and secrets",
        ),
        (
            "The audit log and filed packs",
            _named(log, "database"),
            not_sealed,
            "None; it is signed, not encrypted",
        ),
    ]
    if isinstance(log.get("archive"), dict):
        rows.append(("The log's archive", _named(log["archive"], "kind", "location"), not_sealed, "None"))
    return [dict(zip(("data", "where", "protection", "keys"), row, strict=True)) for row in rows]


def _named(details: Json, *names: str) -> str:
    return ", ".join(str(details[name]) for name in names if details.get(name)) or "not recorded"


def cryptography(context: Context) -> list[Json]:
    """Stockade cannot see a certificate, so it never reports a module as validated."""
    modules: dict[tuple[str, bool], Json] = {}
    for timeline in context.history.settings["service.started"].values():
        for record in timeline.during(context.window.start, context.window.end):
            for module in record.details.get("cryptographic_modules") or ():
                fips = module["fips_mode"] is True
                entry = {**module, "validated": UNKNOWN_VALIDATION if fips else NOT_VALIDATED, "services": []}
                if module["fips_mode"] is None:
                    entry["validated"] = "No: it gives no sign of a FIPS mode."
                services = modules.setdefault((module["module"], fips), entry)["services"]
                services[:] = sorted({*services, record.details["service"]})
    return list(modules.values())
