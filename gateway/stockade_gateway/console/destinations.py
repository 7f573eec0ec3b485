"""Where someone was going when they were asked to sign in. It is always a page of the console."""

import re
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

MAX_DESTINATION = 2000
_PAGE = re.compile(r"/console(/(?!sign-)[\w~-][\w.~@:+-]*)*(\?[!-~]*)?", re.ASCII)


def destination(wanted: str) -> str:
    return wanted if len(wanted) <= MAX_DESTINATION and _PAGE.fullmatch(wanted) else "/console"


def to_sign_in(request: Request) -> Response:
    wanted = destination(request.url.path + (f"?{request.url.query}" if request.url.query else ""))
    keeps = request.method == "GET" and wanted != "/console"
    return RedirectResponse("/console/sign-in" + (f"?{urlencode({'next': wanted})}" if keeps else ""), 303)
