"""/v1/evidence."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel, Field

from stockade_gateway.audit.documents import Assessment
from stockade_gateway.audit.routes import Time
from stockade_gateway.core.bodies import Body
from stockade_gateway.evidence.reports import EvidenceReports
from stockade_gateway.identity.dependencies import AnyKey

Month = Annotated[str, Path(pattern=r"^[0-9]{4}-[0-9]{2}$", examples=["2026-11"])]
_FROM, _TO = "By default, 30 days before the end.", "Exclusive. By default, now."
Start = Annotated[Time | None, Query(alias="from", description=_FROM)]
End = Annotated[Time | None, Query(alias="to", description=_TO)]
_ZIP: dict[int | str, dict[str, Any]] = {
    200: {"description": "The pack.", "content": {"application/zip": {}}}
}


class NewPack(Body):
    start: Time | None = Field(None, alias="from", description=_FROM)
    end: Time | None = Field(None, alias="to", description=_TO)
    sample_size: int = Field(25, ge=1, le=200, strict=True)
    seed: str = Field("", max_length=1000, description="By default, the root of the log's checkpoint.")


class FiledPack(BaseModel):
    month: str
    filed_at: datetime
    size_bytes: int


def download(archive: bytes, name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}.zip"', "Cache-Control": "no-store"}
    return Response(archive, media_type="application/zip", headers=headers)


def routes(reports: EvidenceReports) -> APIRouter:
    router = APIRouter(prefix="/v1/evidence", tags=["evidence"])

    @router.get("/assessment", response_model=Assessment)
    async def assess_controls(
        principal: AnyKey,
        start: Start = None,
        end: End = None,
    ) -> Response:
        """Evaluate the controls over a window, with the inventory and the recorded configuration."""
        return Response(await reports.assessment(principal, start, end), media_type="application/json")

    @router.post("/packs", response_class=Response, responses=_ZIP)
    async def make_pack(principal: AnyKey, body: NewPack) -> Response:
        """Make a signed evidence pack."""
        archive = await reports.pack(principal, body.start, body.end, body.sample_size, body.seed)
        return download(archive, "evidence")

    @router.get("/packs")
    async def list_filed_packs(principal: AnyKey) -> list[FiledPack]:
        """The packs that were filed unasked, one for each month."""
        return [
            FiledPack.model_validate(pack, from_attributes=True) for pack in await reports.filed(principal)
        ]

    @router.get("/packs/{month}", response_class=Response, responses=_ZIP)
    async def get_filed_pack(principal: AnyKey, month: Month) -> Response:
        return download(await reports.filed_pack(principal, month), f"evidence-{month}")

    return router
