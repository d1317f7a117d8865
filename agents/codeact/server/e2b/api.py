"""The routes that make, find and end sandboxes and snapshots. They take a tenant's token."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import parse_qsl, unquote

from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from codeact.server.e2b import wire
from codeact.server.e2b.hosted import Hosted
from codeact.server.e2b.recipes import (
    DEFAULT_TIMEOUT,
    NewSandbox,
    Options,
    Timeout,
    check_keeps_memory,
)
from codeact.server.e2b.records import Record
from codeact.server.e2b.sandboxes import Sandboxes
from codeact.server.shared import Shared
from codeact_harness.errors import CodeActError, ConfigError

# With it the SDKs stream uploads and close stdin, and themselves refuse metadata on files.
_ENVD_VERSION = "0.5.7"
# The SDKs make a port's host name from it. With none, they would send those requests to E2B.
_DOMAIN = "codeact-has-no-inbound-ports.invalid"
_MAX_REQUEST = 256 << 10
_PAGE_SIZE = 100


class _SetTimeout(Options):
    timeout: Timeout


class _Connect(Options):
    timeout: Timeout = DEFAULT_TIMEOUT
    memory: bool | None = None


class _Pause(Options):
    memory: bool | None = None
    require_healthy_guest: bool | None = None
    """Each pause does."""


class _NewSnapshot(Options):
    name: Annotated[str, Field(max_length=256)] | None = None
    memory: bool | None = None


class _Fork(Options):
    timeout: Timeout = DEFAULT_TIMEOUT
    count: Annotated[int, Field(ge=1, le=100)] = 1


class Api:
    def __init__(self, sandboxes: Sandboxes, shared: Shared) -> None:
        self._sandboxes = sandboxes
        self._shared = shared

    def routes(self) -> list[Route]:
        one = "/sandboxes/{id}"
        table = [
            ("POST", "/sandboxes", self._create),
            ("POST", "/v2/sandboxes", self._create),
            ("GET", "/v2/sandboxes", self._list),
            ("GET", one, self._get),
            ("DELETE", one, self._kill),
            ("POST", f"{one}/connect", self._connect),
            ("POST", f"/v2{one}/connect", self._connect),
            ("POST", f"{one}/timeout", self._set_timeout),
            ("POST", f"{one}/pause", self._pause),
            ("POST", f"{one}/fork", self._fork),
            ("POST", f"{one}/snapshots", self._take_snapshot),
            ("GET", "/snapshots", self._list_snapshots),
            ("DELETE", "/templates/{name:path}", self._delete_snapshot),
        ]
        return [Route(path, endpoint, methods=[method]) for method, path, endpoint in table]

    async def _create(self, request: Request) -> Response:
        asked = await self._read(request, NewSandbox)
        key = request.headers.get("idempotency-key")
        hosted = await self._sandboxes.create(asked, request.state.tenant, key)
        return wire.AsJson(_access_to(hosted), 201)

    async def _list(self, request: Request) -> Response:
        query = request.query_params
        wanted = {unquote(key): unquote(value) for key, value in parse_qsl(query.get("metadata"))}
        states = ",".join(query.getlist("state")).split(",") if "state" in query else None
        after = _time_in(query["startedAfter"]) if "startedAfter" in query else 0
        by_id = {
            hosted.record.id: hosted
            for hosted in self._sandboxes.all_of(request.state.tenant)
            if wanted.items() <= hosted.record.metadata.items()
            and (states is None or _state_of(hosted) in states)
            and hosted.record.started_at > after
            and query.get("template") in (None, hosted.record.recipe.template)
        }
        records = [hosted.record for hosted in by_id.values()]
        return _page(request, records, lambda record: _about(by_id[record.id]))

    async def _get(self, request: Request) -> Response:
        hosted = self._find(request)
        record = hosted.record
        lifecycle = {
            "autoResume": record.auto_resume,
            "onTimeout": "pause" if record.auto_pause else "kill",
        }
        return wire.AsJson({**_access_to(hosted), **_about(hosted), "lifecycle": lifecycle})

    async def _kill(self, request: Request) -> Response:
        await self._find(request).kill()
        return Response(status_code=204)

    async def _connect(self, request: Request) -> Response:
        asked = await self._read(request, _Connect)
        check_keeps_memory(asked.memory)
        hosted = self._find(request)
        was_paused = await hosted.connect(asked.timeout)
        return wire.AsJson(_access_to(hosted), 201 if was_paused else 200)

    async def _set_timeout(self, request: Request) -> Response:
        asked = await self._read(request, _SetTimeout)
        await self._find(request).set_timeout(asked.timeout)
        return Response(status_code=204)

    async def _pause(self, request: Request) -> Response:
        check_keeps_memory((await self._read(request, _Pause)).memory)
        await self._find(request).pause()
        return Response(status_code=204)

    async def _fork(self, request: Request) -> Response:
        asked = await self._read(request, _Fork)
        parent = self._find(request)
        results: list[dict[str, Any]] = []
        while len(results) < asked.count:
            try:
                fork = await self._sandboxes.fork(parent, asked.timeout)
                results.append({"sandbox": _access_to(fork)})
            except (HTTPException, CodeActError) as error:
                if not results:
                    raise
                problem = wire.as_http_error(error)
                failure = {"error": {"code": problem.status_code, "message": problem.detail}}
                results += [failure] * (asked.count - len(results))
        return wire.AsJson(results, 201)

    async def _take_snapshot(self, request: Request) -> Response:
        asked = await self._read(request, _NewSnapshot)
        check_keeps_memory(asked.memory)
        record = await self._sandboxes.take_snapshot(self._find(request), asked.name)
        return wire.AsJson(_about_snapshot(record), 201)

    async def _list_snapshots(self, request: Request) -> Response:
        query = request.query_params
        records = [
            record
            for record in self._sandboxes.snapshots_of(request.state.tenant)
            if query.get("sandboxID") in (None, record.sandbox_id)
            and query.get("name") in (None, record.name, record.id)
        ]
        return _page(request, records, _about_snapshot)

    async def _delete_snapshot(self, request: Request) -> Response:
        await self._sandboxes.delete_snapshot(request.path_params["name"], request.state.tenant)
        return Response(status_code=204)

    def _find(self, request: Request) -> Hosted:
        return self._sandboxes.find(request.path_params["id"], request.state.tenant)

    async def _read(self, request: Request, model: type[wire.Model]) -> wire.Model:
        asked = await wire.read(request, self._shared, model, _MAX_REQUEST)
        assert isinstance(asked, Options)
        asked.check_supported()
        return asked


def _page(
    request: Request, records: Sequence[Record], describe: Callable[[Record], object]
) -> Response:
    """A page's token is the start time of its last item, so kills between pages skip none."""
    query = request.query_params
    sign = 1 if query.get("order") == "asc" else -1
    try:
        limit = min(max(1, int(query.get("limit", _PAGE_SIZE))), _PAGE_SIZE)
        last = sign * float(query["nextToken"]) if "nextToken" in query else -math.inf
    except ValueError:
        raise ConfigError("limit or nextToken is wrong. Pass on those of the last page.") from None
    rest = [record for record in records if sign * record.started_at > last]
    rest.sort(key=lambda record: sign * record.started_at)
    headers = {"x-next-token": repr(rest[limit - 1].started_at)} if len(rest) > limit else {}
    return wire.AsJson([describe(record) for record in rest[:limit]], headers=headers)


def _names_of(hosted: Hosted) -> dict[str, Any]:
    return {
        "sandboxID": hosted.record.id,
        "templateID": hosted.record.recipe.template,
        "alias": hosted.record.recipe.template,
        "clientID": "codeact",
        "envdVersion": _ENVD_VERSION,
    }


def _access_to(hosted: Hosted) -> dict[str, Any]:
    return {**_names_of(hosted), "envdAccessToken": hosted.record.access_token, "domain": _DOMAIN}


def _about(hosted: Hosted) -> dict[str, Any]:
    record = hosted.record
    try:
        policy = hosted.policy
    except (HTTPException, CodeActError):  # The settings have changed since it was paused.
        policy = hosted.tenant.ceiling
    return {
        **_names_of(hosted),
        "startedAt": datetime.fromtimestamp(record.started_at, UTC).isoformat(),
        "endAt": datetime.fromtimestamp(record.end_at, UTC).isoformat(),
        "state": _state_of(hosted),
        "metadata": record.metadata,
        "cpuCount": math.ceil(policy.cpus),
        "memoryMB": policy.memory >> 20,
        "diskSizeMB": policy.disk >> 20,
        "pausedRetentionSeconds": None,
        "expiresAt": None,
    }


def _state_of(hosted: Hosted) -> str:
    return "running" if hosted.is_running else "paused"


def _about_snapshot(record: Record) -> dict[str, Any]:
    return {"snapshotID": record.id, "names": [record.name] if record.name else []}


def _time_in(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise ConfigError("startedAfter is no time. Write one as in RFC 3339.") from None
