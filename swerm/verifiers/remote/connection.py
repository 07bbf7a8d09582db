"""Requests to an inference server: its address, its key, and trying again after an outage."""

import os
from typing import Any

import httpx2
import msgspec

from swerm.errors import Outage, UserError
from swerm.support.retries import with_retries

FIRST_WAIT = 1.0
LONGEST_WAIT = 30.0
ATTEMPTS = 6


class Refused(UserError):
    """The server will not answer this request, however often it is asked."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def checked_address(endpoint: str) -> str:
    try:
        url = httpx2.URL(endpoint)
        is_address = url.scheme in ("http", "https") and url.host and 0 < (url.port or 80) < 65_536
    except (httpx2.InvalidURL, ValueError):
        is_address = False
    if not is_address:
        raise UserError(f"The endpoint {endpoint} is no address. Give one such as http://localhost:8000.")
    return endpoint.rstrip("/")


def read_key(variable: str) -> str:
    """Empty where there is none. An HTTP library's own complaint about a bad header would print the key."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"{variable} has characters that a header cannot hold. Use printable ASCII.")
    return key


class Connection:
    key_variable = "SWERM_API_KEY"
    advice = "Check --server, SWERM_API_KEY, and that --max-tokens fits the server's window."

    def __init__(self, address: str, concurrency: int) -> None:
        key = read_key(self.key_variable)
        self.address = address
        self._client = httpx2.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx2.Timeout(900, connect=10),
            limits=httpx2.Limits(max_connections=concurrency, max_keepalive_connections=concurrency),
        )

    def _once(self, path: str, body: bytes | None) -> Any:
        try:
            if body is None:
                response = self._client.get(path)
            else:
                response = self._client.post(path, content=body, headers={"Content-Type": "application/json"})
            if response.is_success:
                return response.json()
        except (httpx2.HTTPError, ValueError) as error:
            raise Outage("model", f"{self.address} gave no answer ({error})") from None
        said = f"{self.address}{path} answered {response.status_code}: {' '.join(response.text.split())[:300]}"
        if response.status_code in (408, 429) or response.is_server_error:
            raise Outage("model", said)
        raise Refused(f"{said} {self.advice}", response.status_code)

    def request(self, path: str, body: dict[str, Any] | bytes | None = None) -> Any:
        """The reply's JSON, to a POST of `body`, or to a GET if there is none."""
        encoded = msgspec.json.encode(body) if isinstance(body, dict) else body
        return with_retries(
            lambda: self._once(path, encoded),
            lambda error: isinstance(error, Outage),
            attempts=ATTEMPTS,
            first_wait=FIRST_WAIT,
            longest_wait=LONGEST_WAIT,
        )

    def models(self, path: str = "/v1/models") -> list[dict[str, Any]]:
        """What the server lists, in OpenAI's format."""
        reply = self.request(path)
        models = reply.get("data") if isinstance(reply, dict) else None
        if not isinstance(models, list) or not all(isinstance(model, dict) and "id" in model for model in models):
            raise Refused(f"{self.address}{path} gave no list of models. Check --endpoint and --server.")
        return models
