"""Turns a request away before it costs anything: one with no key, one from a web page, or one that is too large."""

import ipaddress
import json
import re
import secrets
from http import HTTPStatus
from typing import Any

from fastapi import HTTPException, Request

from swerm.reward.serving.protocol import KEY_VARIABLE, MOST_ITEMS


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _addressed_host(request: Request) -> str:
    """Not `request.url`, which puts the server's own address in place of a name with unusual characters."""
    return re.sub(r":\d*$", "", request.headers.get("host", "")).strip("[]").lower()


def admit(request: Request, key: str) -> None:
    """With no key, any page in a browser on this machine could send patches to run, so what a page sends is refused.

    A page cannot send JSON to another site, and one that points its own name at 127.0.0.1 still sends that name.
    """
    if key:
        given = request.headers.get("authorization", "")
        if not secrets.compare_digest(given.encode(), f"Bearer {key}".encode()):
            message = f"Send the server's {KEY_VARIABLE} as `Authorization: Bearer KEY`."
            raise HTTPException(HTTPStatus.UNAUTHORIZED, message, {"WWW-Authenticate": "Bearer"})
    elif not is_loopback(_addressed_host(request)):
        raise HTTPException(
            HTTPStatus.FORBIDDEN, f"With no {KEY_VARIABLE}, the address must be localhost or 127.0.0.1."
        )
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send `Content-Type: application/json`.")


async def read_items(request: Request, most_bytes: int) -> list[Any]:
    body = await _read_body(request, most_bytes)
    try:
        # Python's own parser takes the NaN and the half characters that Python's own trainers write.
        batch = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"The body is not JSON: {error}.") from None
    items = batch.get("items") if isinstance(batch, dict) else None
    if not isinstance(items, list) or len(items) > MOST_ITEMS:
        raise HTTPException(HTTPStatus.BAD_REQUEST, f'Send {{"items": [...]}}, with at most {MOST_ITEMS:,} items.')
    return items


async def _read_body(request: Request, most_bytes: int) -> bytearray:
    too_large = HTTPException(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        f"The request has more than {most_bytes:,} bytes. Send fewer items at once, or raise --max-request-mb.",
    )
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most_bytes:
            raise too_large
    return body
