# Generated from ../aio/templates.py by `make generate`. Do not edit.
"""Templates: building them, approving them, and what is known to be wrong with them."""

import builtins
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, Unpack

import httpx2

from stockade import errors
from stockade.build_context import pack_context
from stockade.resources.templates import (
    ApprovalPolicy,
    Build,
    BuildFailed,
    BuildOptions,
    Exposure,
    Finding,
    Generation,
    Template,
)
from stockade.sync.transport import Transport, segment
from stockade.text import decode_text

_Path = str | os.PathLike[str]
_SLOW = 1800.0


def _form(name: str, options: BuildOptions) -> dict[str, Any]:
    fields: dict[str, Any] = {"name": name, **options}
    fields["size_mb"] = fields.pop("disk_mb", None)
    fields["no_cache_from_line"] = 1 if fields.pop("no_cache", False) else None
    return {
        field: json.dumps(value) if isinstance(value, dict) else value
        for field, value in fields.items()
        if value is not None
    }


def _dockerfile_text(dockerfile: _Path) -> str:
    if isinstance(dockerfile, str):
        return dockerfile
    try:
        return decode_text(Path(dockerfile).read_bytes())
    except ValueError as error:
        raise errors.InvalidRequest(f"{dockerfile} is not text: {error}", code="invalid_argument") from None


def log_lines(transport: Transport, path: str, **params: object) -> Iterator[str]:
    with transport.stream("GET", path, params=params) as response:
        for event in httpx2.EventSource(response):
            if event.event == "done":
                return
            yield event.data
    raise errors.ConnectionFailed("The log broke off. The work itself goes on.", code="connection_lost")


class Templates:
    """Any key reads. Building needs the scope `sandboxes`, deciding `admin`, and exposure `audit`.

    An operator's key builds and decides for the official templates.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def list(self) -> builtins.list[Template]:
        return [Template(**item) for item in self._transport.json("GET", "/v1/templates")]

    def get(self, name: str) -> Template:
        return Template(**self._transport.json("GET", f"/v1/templates/{segment(name)}"))

    def delete(self, name: str) -> None:
        self._transport.request("DELETE", f"/v1/templates/{segment(name)}")

    def build(
        self,
        name: str,
        *,
        dockerfile: _Path | None = None,
        context: _Path | None = None,
        image: str | None = None,
        archive: _Path | None = None,
        on_log: Callable[[str], object] | None = None,
        wait: bool = True,
        **options: Unpack[BuildOptions],
    ) -> Build:
        """Build from a Dockerfile, an image reference or an archive, and raise `BuildFailed` if that fails.

        `dockerfile` is text, or a `Path`. By default it is the file Dockerfile in the directory `context`.
        """
        form = _form(name, options) | ({"image_ref": image} if image else {})
        if context is not None and dockerfile is None:
            dockerfile = Path(context, "Dockerfile")
        if dockerfile is not None:
            form["dockerfile"] = _dockerfile_text(dockerfile)
        with ExitStack() as opened:
            files: dict[str, IO[bytes]] = {}
            if archive is not None:
                files["rootfs"] = opened.enter_context(Path(archive).open("rb"))
            if context is not None:
                files["context_archive"] = opened.enter_context(tempfile.TemporaryFile())
                try:
                    pack_context(Path(context), files["context_archive"])
                except ValueError as error:
                    raise errors.InvalidRequest(f".dockerignore cannot be read: {error}") from None
                files["context_archive"].seek(0)
            named = {field: (field, file) for field, file in files.items()}
            build = Build(**self._transport.json("POST", "/v1/templates/build", data=form, files=named))
        return self.wait(build.id, on_log) if wait else build

    def rebake(self, name: str, *, on_log: Callable[[str], object] | None = None, wait: bool = True) -> Build:
        """Build it again from the same inputs and today's packages."""
        build = Build(**self._transport.json("POST", f"/v1/templates/{segment(name)}/rebake"))
        return self.wait(build.id, on_log) if wait else build

    def wait(self, build_id: str, on_log: Callable[[str], object] | None = None) -> Build:
        for line in self.logs(build_id):
            if on_log:
                on_log(line)
        build = self.get_build(build_id)
        if build.status == "failed":
            raise BuildFailed(build)
        return build

    def logs(self, build_id: str, *, follow: bool = True) -> Iterator[str]:
        return log_lines(self._transport, f"/v1/templates/builds/{segment(build_id)}/logs", follow=follow)

    def builds(self) -> builtins.list[Build]:
        return [Build(**item) for item in self._transport.json("GET", "/v1/templates/builds")]

    def get_build(self, build_id: str) -> Build:
        return Build(**self._transport.json("GET", f"/v1/templates/builds/{segment(build_id)}"))

    def generations(self, name: str) -> builtins.list[Generation]:
        """Oldest first."""
        items = self._transport.json("GET", f"/v1/templates/{segment(name)}/generations")
        return [Generation(**item) for item in items]

    def generation(self, generation: str) -> Generation:
        return Generation(**self._transport.json("GET", f"/v1/generations/{segment(generation)}"))

    def approve(self, generation: str, reason: str = "") -> Generation:
        """Returns once hosts have it and it has replaced the template's earlier generation."""
        return self._post(f"/v1/generations/{segment(generation)}/approve", reason=reason)

    def retire(self, generation: str, reason: str = "") -> Generation:
        return self._post(f"/v1/generations/{segment(generation)}/retire", reason=reason)

    def revoke(self, generation: str, reason: str = "") -> Generation:
        return self._post(f"/v1/generations/{segment(generation)}/revoke", reason=reason)

    def rollback(self, name: str, generation: str | None = None, reason: str = "") -> Generation:
        return self._post(f"/v1/templates/{segment(name)}/rollback", generation=generation, reason=reason)

    def scan(self, generation: str) -> Generation:
        return self._post(f"/v1/generations/{segment(generation)}/scan")

    def sbom(self, generation: str) -> dict[str, Any]:
        """A CycloneDX document."""
        return dict(self._transport.json("GET", f"/v1/generations/{segment(generation)}/sbom"))

    def findings(
        self, template: str | None = None, *, generation: str | None = None
    ) -> builtins.list[Finding]:
        params = {"template": template, "generation": generation}
        return [Finding(**item) for item in self._transport.json("GET", "/v1/findings", params=params)]

    def accept(self, finding: str, reason: str, days: float) -> Finding:
        path = f"/v1/findings/{segment(finding)}/accept"
        return Finding(**self._transport.json("POST", path, json={"reason": reason, "days": days}))

    def exposure(self, advisory: str) -> Exposure:
        return Exposure(**self._transport.json("GET", f"/v1/advisories/{segment(advisory)}/exposure"))

    def policy(self) -> ApprovalPolicy:
        return ApprovalPolicy(**self._transport.json("GET", "/v1/template-policy"))

    def set_policy(
        self, *, approval: str = "automatic", block_severity: str | None = None, require_scan: bool = False
    ) -> ApprovalPolicy:
        """Returns the policy in force, which is never looser than the install's."""
        body = {"approval": approval, "block_severity": block_severity, "require_scan": require_scan}
        return ApprovalPolicy(**self._transport.json("PUT", "/v1/template-policy", json=body))

    def _post(self, path: str, **body: str | None) -> Generation:
        return Generation(**self._transport.json("POST", path, json=body, timeout=_SLOW))
