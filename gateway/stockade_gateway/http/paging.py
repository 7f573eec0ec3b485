"""Lists page by a `Link` header, and are whole when no limit is asked."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Protocol, TypeVar

from fastapi import Depends, Query, Request, Response

T = TypeVar("T")
MAX_LIMIT = 10_000


class _Dated(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def created_at(self) -> datetime: ...


def by_age(row: _Dated) -> str:
    """A key that sorts oldest first."""
    return f"{row.created_at:%Y%m%dT%H%M%S.%f}-{row.id}"


@dataclass(frozen=True)
class Page:
    limit: int | None
    cursor: str | None
    request: Request
    response: Response

    def respond(self, items: Iterable[T], key: Callable[[T], str]) -> list[T]:
        """The items of this page. Pages follow the order of `key`, so a deletion skips nothing."""
        if self.limit is None and self.cursor is None:
            return list(items)
        remaining = sorted((item for item in items if key(item) > (self.cursor or "")), key=key)
        if self.limit is not None and len(remaining) > self.limit:
            del remaining[self.limit :]
            self.link_to(key(remaining[-1]))
        return remaining

    def link_to(self, cursor: str) -> None:
        following = self.request.url.include_query_params(cursor=cursor)
        path = self.request.scope["raw_path"].decode("latin-1")
        self.response.headers["Link"] = f'<{path}?{following.query}>; rel="next"'


async def _page(
    request: Request,
    response: Response,
    limit: Annotated[int | None, Query(ge=1, le=MAX_LIMIT, description="By default, everything.")] = None,
    cursor: Annotated[str | None, Query(max_length=500, description="From the `Link` header.")] = None,
) -> Page:
    return Page(limit, cursor, request, response)


PageDep = Annotated[Page, Depends(_page)]
