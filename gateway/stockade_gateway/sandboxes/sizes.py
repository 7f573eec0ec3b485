"""A sandbox of another size than its template's."""

from typing import Annotated

from pydantic import Field

from stockade_gateway.core.bodies import Body
from stockade_gateway.sandboxes.hooks import Launch, SandboxHook
from stockade_protos.host.v1.host_pb2 import ImageRef
from stockade_services.errors import InvalidArgument

SETTINGS_KEY = "size"
_TEMPLATES = "By default, the template's."


class SizeRequest(Body):
    cpu: Annotated[int, Field(ge=1, le=32, strict=True)] | None = Field(None, description=_TEMPLATES)
    memory_mb: Annotated[int, Field(ge=128, le=131_072, strict=True)] | None = Field(
        None, description=_TEMPLATES
    )
    disk_mb: Annotated[int, Field(ge=64, le=1 << 20, strict=True)] | None = Field(
        None, description=_TEMPLATES
    )


class SizeHook(SandboxHook):
    """It follows the registry's hook, which gives a launch its template's size."""

    async def prepare(self, launch: Launch) -> None:
        size = {name: getattr(launch, name) for name in SizeRequest.model_fields}
        size |= launch.settings.get(SETTINGS_KEY, {})
        asked = {name: launch.options[name] for name in size if launch.options.get(name) is not None}
        if size | asked != size:
            if launch.origin != "template":
                has = ", ".join(f"{name}={value}" for name, value in size.items())
                raise InvalidArgument(
                    f"A snapshot keeps its size: {has}. Leave the size out, or start from a template.",
                    code="size_is_fixed",
                )
            size = launch.settings[SETTINGS_KEY] = size | asked
            launch.image.size.CopyFrom(ImageRef.Size(**size))
        launch.cpu, launch.memory_mb, launch.disk_mb = size["cpu"], size["memory_mb"], size["disk_mb"]
