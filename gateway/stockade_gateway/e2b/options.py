"""E2B's options for a sandbox, and what each becomes here."""

from collections.abc import Mapping
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, Field

from stockade_gateway.core.principal import Principal
from stockade_gateway.e2b.face import Message, unsupported
from stockade_gateway.egress.model import Policy, PolicyRequest
from stockade_gateway.egress.policies import Policies
from stockade_gateway.sandboxes.model import SandboxInfo
from stockade_gateway.sandboxes.requests import MAX_LABELS, MAX_VARIABLES, Name
from stockade_gateway.secrets.own import MAX_OWN_SECRETS, Wanted
from stockade_gateway.volumes.requests import MAX_PER_SANDBOX
from stockade_services.egress_rules import Entry
from stockade_services.errors import InvalidArgument

SETTINGS_KEY = "e2b"
EVERYTHING = "0.0.0.0/0"
TEMPLATE_ALIASES = {"code-interpreter-v1": "code-interpreter"}
FIXED_SIZE = dict.fromkeys(("cpuCount", "memoryMB"), "A sandbox keeps the size that it was created with.")

Seconds = Annotated[int, Field(ge=0)]
Destinations = Annotated[list[Annotated[str, Field(max_length=300)]], Field(max_length=1000)]


class Transform(Message):
    headers: dict[str, str] = Field(default_factory=dict, max_length=MAX_OWN_SECRETS)


class HeaderRule(Message):
    transform: Transform = Transform()


class Rules(Message):
    unsupported: ClassVar[Mapping[str, str]] = {
        "egressProxy": "Traffic leaves through the host's own proxy.",
        "dnsServers": "The host's resolver answers for allowed names.",
    }

    allow_out: Destinations = Field(default_factory=list)
    deny_out: Destinations = Field(default_factory=list)
    rules: dict[str, Annotated[list[HeaderRule], Field(max_length=MAX_OWN_SECRETS)]] = Field(
        default_factory=dict, max_length=1000, exclude=True, repr=False
    )

    def secrets(self) -> Wanted:
        """Each header of each rule."""
        wanted = [
            {"host": host, "header": header, "value": value}
            for host, rules in self.rules.items()
            for rule in rules
            for header, value in rule.transform.headers.items()
        ]
        if any("${e2b." in each["value"] for each in wanted):
            raise unsupported("placeholders in header rules", "Give the value itself. No guest can read it.")
        return wanted


class NetworkUpdate(Rules):
    allow_internet_access: bool = True


class Network(Rules):
    unsupported: ClassVar[Mapping[str, str]] = {
        **Rules.unsupported,
        "maskRequestHost": "A server in the sandbox sees the Host that was asked for.",
        "httpsPorts": "Serve plain HTTP in the sandbox; the gateway ends TLS.",
    }

    allow_public_traffic: bool = True
    expose_localhost_ports: bool = True


class AutoResume(Message):
    enabled: bool = False


class VolumeMount(Message):
    name: str
    path: str


class NewSandbox(Message):
    unsupported: ClassVar[Mapping[str, str]] = {
        "iam": "Name a secret in an egress policy to give a sandbox credentials.",
        "pausedRetentionSeconds": "The operator sets how long a paused sandbox is kept: 30 days by default.",
    }

    template: Name = Field("base", alias="templateID")
    cpu_count: int | None = None
    memory_mb: int | None = Field(None, alias="memoryMB")
    timeout: Seconds = 300
    metadata: dict[str, str] = Field(default_factory=dict, max_length=MAX_LABELS)
    env_vars: dict[str, str] = Field(default_factory=dict, max_length=MAX_VARIABLES)
    auto_pause: bool = False
    auto_pause_memory: bool = True
    auto_resume: AutoResume = AutoResume()
    allow_internet_access: bool = True
    network: Network = Network()
    volume_mounts: list[VolumeMount] = Field([], max_length=MAX_PER_SANDBOX)
    secure: bool = True
    """Every sandbox has a token, whatever this says, as at E2B."""
    mcp: dict[str, Any] = Field(default_factory=dict, max_length=100)
    """The SDK itself starts the template's MCP gateway. The server has no part in it."""

    def check(self) -> None:
        if not self.network.expose_localhost_ports:
            raise unsupported("exposeLocalhostPorts=false", "Every port is reached on the guest's loopback.")


def template_name(reference: str) -> str:
    name = reference.partition(":")[0]
    return TEMPLATE_ALIASES.get(name, name)


def template_reference(reference: str) -> str:
    """With its tag, if it has one."""
    return template_name(reference) + "".join(reference.removesuffix(":default").partition(":")[1:])


class Kept(BaseModel):
    """What is stored with a sandbox that E2B's SDK made. Forks inherit it."""

    auto_resume: bool = False
    public: bool = True
    allow_internet_access: bool = True
    allow_out: list[str] = []
    deny_out: list[str] = []

    @classmethod
    def of(cls, row: SandboxInfo) -> Self:
        return cls.model_validate(row.settings.get(SETTINGS_KEY, {}))


async def egress_for(
    policies: Policies, principal: Principal, rules: Rules, *, internet: bool
) -> str | PolicyRequest:
    """The internet is whatever the org's default policy allows. Its ceiling is checked later."""
    denied = [_network(entry) for entry in rules.deny_out]
    if not internet or EVERYTHING in rules.deny_out:
        return PolicyRequest.parse(allow=rules.allow_out) if rules.allow_out else "deny-all"
    name = (await policies.settings(principal)).default_policy
    default = await policies.get(principal, name)
    if any(_may_reach(default, network) for network in denied if isinstance(network, IPv4Network)):
        raise unsupported(
            f"denyOut of addresses that the org's default policy, {name}, may reach",
            f"Deny {EVERYTHING}, and list what is needed in allowOut.",
        )
    if not (rules.allow_out or denied) or default.mode in ("open", "observe"):
        return name
    # A copy, which a later version of the default cannot widen to what was denied.
    allow = [*(entry.destination for entry in default.allow), *rules.allow_out]
    secrets = await policies.granted(principal, default.secrets)
    if not (allow or secrets):
        return "deny-all"
    return PolicyRequest.parse(allow=allow, secrets=secrets, limits=default.limits)


def _network(entry: str) -> IPv4Network | IPv6Network:
    try:
        return ip_network(entry, strict=False)
    except ValueError:
        raise InvalidArgument(f"denyOut takes addresses and CIDRs, and {entry!r} is neither.") from None


def _may_reach(policy: Policy, network: IPv4Network) -> bool:
    """A name may come to mean any address."""
    hosts = [Entry.parse(entry.destination).host for entry in policy.allow]
    if policy.mode in ("open", "observe") or policy.secrets:
        return True
    return any(isinstance(host, str) or host.overlaps(network) for host in hosts)
