"""A client for Semantic Scholar's Graph API. Wraps httpx."""

from collections.abc import Callable
from time import monotonic, sleep
from typing import Any
from urllib.parse import quote

import httpx

from ...spaces.errors import InputError, RunError
from .papers import Paper, normalize_title

API_KEY_VARIABLE = "SEMANTIC_SCHOLAR_API_KEY"
PAGE_SIZE = 1000
MAX_ATTEMPTS = 8
MAX_BACKOFF_SECONDS = 120.0


class ReferencesUnavailableError(Exception):
    """The service has no references for a paper. The message is the reason that is stored."""


class SemanticScholarClient:
    """A rate-limited client that retries with exponential backoff.

    Args:
        url: The base URL of the Graph API.
        api_key: Sent with every request, if it is set.
        interval: The minimum number of seconds between requests.
        sleep: Waits for a number of seconds.

    Raises:
        InputError: `url` or `api_key` is malformed.
    """

    def __init__(
        self, url: str, api_key: str | None, interval: float = 1.0, sleep: Callable[[float], None] = sleep
    ):
        api_key = (api_key or "").strip()
        if not (api_key.isascii() and api_key.isprintable()):  # httpx's error would include the key.
            raise InputError(f"{API_KEY_VARIABLE}: contains a character that is not printable ASCII")
        if not url.startswith(("http://", "https://")):
            raise InputError("expected a URL that starts with https://", parameter="url", value=url)
        self.url, self.interval, self._sleep, self._last_request_time = url, interval, sleep, -float("inf")
        try:
            self.http = httpx.Client(
                base_url=url, headers={"x-api-key": api_key} if api_key else {}, timeout=60
            )
        except httpx.InvalidURL as error:
            raise InputError(str(error), parameter="url", value=url) from None

    def fetch_references(self, paper: Paper) -> list[dict[str, Any]]:
        """Return the `id` and `intents` of each reference of `paper`, found by identifier or else by title.

        Raises:
            ReferencesUnavailableError: The paper is not found, or its references are withheld.
            InputError: The API key is rejected.
            RunError: The service is unavailable or sends an invalid response.
        """
        if paper.identifier and (references := self._fetch_pages(paper.identifier)) is not None:
            return references
        if paper.title and (references := self._fetch_pages(self._search_title(paper.title))) is not None:
            return references
        raise ReferencesUnavailableError("not found")

    def _search_title(self, title: str) -> str:
        """Return the paper's id. The service returns the nearest title at any distance, so it is verified."""
        body = self._get_json("paper/search/match", query=title)
        if not body or not body["data"]:
            raise ReferencesUnavailableError("not found")
        match = body["data"][0]
        if normalize_title(match.get("title") or "") != normalize_title(title):
            raise ReferencesUnavailableError("only another title was found")
        return str(match["paperId"])

    def _fetch_pages(self, identifier: str) -> list[dict[str, Any]] | None:
        references: list[dict[str, Any]] = []
        path, offset = f"paper/{quote(identifier, safe=':/')}/references", 0
        while body := self._get_json(path, fields="intents", offset=offset, limit=PAGE_SIZE):
            if body["data"] is None:
                raise ReferencesUnavailableError("withheld")
            # A null id is kept, so that the reader can count it.
            references += (
                {"id": (item.get("citedPaper") or {}).get("paperId"), "intents": item.get("intents") or []}
                for item in body["data"]
            )
            if body.get("next") is None:
                return references
            if body["next"] <= offset:
                raise RunError(f"{self.url}: the page offset of {identifier} does not advance")
            offset = body["next"]
        return None

    def _get_json(self, path: str, **query: str | int) -> dict[str, Any] | None:
        """Return the response body, or None for an unknown paper. Retries on throttling and outages."""
        delay = self.interval
        for attempt in range(1, MAX_ATTEMPTS + 1):
            self._sleep(max(0.0, self._last_request_time + delay - monotonic()))
            retry_after = ""
            try:
                response = self.http.get(path, params=query)
            except httpx.RequestError as error:
                failure = f"{type(error).__name__}: {error}"
            else:
                if response.status_code != 429 and not response.is_server_error:
                    return self._parse_response(response)
                failure, retry_after = f"HTTP {response.status_code}", response.headers.get("retry-after", "")
            finally:
                self._last_request_time = monotonic()
            requested_delay = int(retry_after) if retry_after.isdecimal() else 0
            delay = min(max(self.interval * 2**attempt, requested_delay), MAX_BACKOFF_SECONDS)
        raise RunError(
            f"{self.url}: failed after {MAX_ATTEMPTS} attempts ({failure}); rerun the command to resume"
        )

    def _parse_response(self, response: httpx.Response) -> dict[str, Any] | None:
        if response.status_code in (400, 404):
            return None
        if response.status_code in (401, 403):
            raise InputError(
                f"{self.url}: refused with HTTP {response.status_code}; check {API_KEY_VARIABLE}"
            )
        try:
            body: dict[str, Any] = response.raise_for_status().json()
            if all(isinstance(item, dict) for item in body["data"] or ()):
                return body
        except (httpx.HTTPStatusError, ValueError, KeyError, TypeError):
            pass
        raise RunError(
            f"{self.url}: HTTP {response.status_code}, with a body that is not a Graph API response"
        )
