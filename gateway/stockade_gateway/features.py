"""Finds the features: each sub-package that has a `plugin.py` with `install(gateway)`.

A plugin may also name a pydantic model `Settings`. It is read from `[gateway.<feature>]` and
`STOCKADE_GATEWAY_<FEATURE>__<FIELD>`, and `gateway.configured(Model)` returns it.
"""

import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import Field, create_model

from stockade_gateway.settings import GatewaySettings
from stockade_services.home import Home

_ROOT = Path(__file__).parent


def plugins() -> dict[str, ModuleType]:
    names = sorted(path.parent.name for path in _ROOT.glob("*/plugin.py"))
    return {name: importlib.import_module(f"stockade_gateway.{name}.plugin") for name in names}


def migration_directories() -> list[Path]:
    return [_ROOT / "migrations", *sorted(_ROOT.glob("*/migrations"))]


def load_settings(home: Home | None = None) -> GatewaySettings:
    sections: dict[str, Any] = {
        name: (plugin.Settings, Field(default_factory=plugin.Settings))
        for name, plugin in plugins().items()
        if hasattr(plugin, "Settings")
    }
    model: type[GatewaySettings] = create_model("Settings", __base__=GatewaySettings, **sections)
    return model.load(home)
