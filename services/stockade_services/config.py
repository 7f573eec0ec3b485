"""The base of each daemon's one settings class."""

import os
import tomllib
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from stockade.text import exact_text
from stockade_services.home import Home


class ConfigError(SystemExit):
    """The settings cannot be used. Left uncaught, it ends the process with its message."""


class ServiceSettings(BaseSettings):
    """Read from `STOCKADE_<SERVICE>_<FIELD>`, then from `[<service>]` in `<home>/stockade.toml`.

    A subclass sets `service` and is read by `load()`. `__` reaches into a nested model.
    """

    model_config = SettingsConfigDict(env_nested_delimiter="__", extra="forbid")
    service: ClassVar[str]

    home: Home
    log_level: str = "info"
    process: int = Field(0, ge=0)
    """Which of a daemon's processes this is. Only the first, number 0, sets it: for those that it starts."""

    @classmethod
    def load(cls, home: Home | None = None) -> Self:
        home = home or Home.resolve()
        values: dict[str, Any] = _section(home.config_file, cls.service) | {"home": home}
        prefix = cls.model_config["env_prefix"]
        try:
            return cls(**values)
        except ValidationError as error:
            # The values are left out: one may be a password.
            faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        except SettingsError as error:
            faults = str(error)
        raise ConfigError(
            f"The settings of {cls.service} are not valid ({faults}). "
            f"Check [{cls.service}] in {home.config_file} and the {prefix}* variables."
        )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # Without a prefix, constructing the class directly would read `home` from $HOME.
        cls.model_config["env_prefix"] = f"STOCKADE_{getattr(cls, 'service', 'service').upper()}_"
        super().__init_subclass__(**kwargs)

    @property
    def suffix(self) -> str:
        """For the names of what each process of a daemon has to itself."""
        return f"-{self.process}" if self.process else ""

    def peer(self, service: str) -> str:
        """Another service's address: `STOCKADE_<SERVICE>_ADDRESS`, `[fleet]`'s, or its socket here."""
        fleet = FleetSettings.load(self.home)
        elsewhere = {
            "auditd": fleet.auditd,
            "snapshotd": fleet.snapshotd if self.service == "gateway" else "",
        }
        override = os.environ.get(f"STOCKADE_{service.upper()}_ADDRESS")
        return override or elsewhere.get(service) or self.home.address(service)


class FleetSettings(ServiceSettings):
    """Shared by a machine's daemons. With none of it set, they speak only to each other."""

    service: ClassVar[str] = "fleet"

    identities: Path | None = None
    """What `stockade certs issue` wrote. By default, `identity` in the home."""
    bind: str = ""
    """The address at which auditd, hostd and snapshotd take calls from other machines."""
    auditd_port: int = Field(8471, ge=1, le=65535)
    hostd_port: int = Field(8472, ge=1, le=65535)
    snapshotd_port: int = Field(8473, ge=1, le=65535)
    auditd: str = ""
    """`HOST:PORT`, or `ipv4:A:PORT,B:PORT` for the first of several that answers."""
    snapshotd: str = ""
    """For a gateway whose own machine runs none."""

    @property
    def identity_directory(self) -> Path:
        return self.identities or self.home.path / "identity"

    @property
    def ports(self) -> dict[str, int]:
        return {"auditd": self.auditd_port, "hostd": self.hostd_port, "snapshotd": self.snapshotd_port}


SECTIONS = (
    "auditd",
    "destinations",
    "evidence",
    "fleet",
    "gateway",
    "hostd",
    "netd",
    "snapshotd",
    "telemetry",
)


def _section(path: Path, name: str) -> dict[str, Any]:
    try:
        raw = path.read_bytes()
    except FileNotFoundError:
        return {}
    try:
        document = tomllib.loads(exact_text(raw))  # It may hold passwords.
    except UnicodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    for key, value in document.items():
        if key not in SECTIONS or not isinstance(value, dict):
            raise ConfigError(f"{path} has {key!r} at its top level. Use the sections {', '.join(SECTIONS)}.")
    return dict(document.get(name, {}))
