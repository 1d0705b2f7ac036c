"""The OpenAPI document, made from the routes and from the types that read and write their JSON."""

import re
from importlib.metadata import version
from typing import Any

import msgspec

from .errors import Failure
from .request_body import NDJSON
from .routes import ROUTES, Route

_JSON = "application/json"
_REFERENCE = "#/components/schemas/{name}"
_PARAMETER = {"in": "path", "required": True, "schema": {"type": "string"}}
_BYTES: dict[str, Any] = {"content": {"*/*": {"schema": {"type": "string", "format": "binary"}}}}
_ABOUT = (
    "What a tool did, failures included, is a Result with the status 200. What the service could "
    "not do is a Failure. A server that has tokens wants one; a server that has none ignores it."
)


def document() -> dict[str, Any]:
    operations = [
        operation for route in ROUTES for operation in (route.unary, route.streaming) if operation
    ]
    shapes = [Failure, *(route.body for route in ROUTES), *(each.shape for each in operations)]
    _, schemas = msgspec.json.schema_components(filter(None, shapes), ref_template=_REFERENCE)
    paths: dict[str, Any] = {
        "/healthz": _text("healthz", "Whether the server is alive.", public=True),
        "/readyz": _text("readyz", "Whether it can run calls; 503 if not.", public=True),
        "/metrics": _text("metrics", "Prometheus's text format.", public=False),
    }
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.verb.lower()] = _operation(route)
    return {
        "openapi": "3.1.0",
        "info": {"title": "toolcell", "version": version("toolcell"), "description": _ABOUT},
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route) -> dict[str, Any]:
    responses: dict[str, Any] = {}
    if route.unary:
        done = responses[str(route.status)] = {"description": "Done."}
        if route.unary.shape:
            done |= _content(route.unary.shape)
        if route.is_download:
            done |= _BYTES
    if route.streaming:
        done = responses.setdefault("200", {"description": "Done."})
        done["description"] += f" As {NDJSON}, the schema is each line's; a Failure is the last."
        line = {"anyOf": [_reference(route.streaming.shape), _reference(Failure)]}
        done.setdefault("content", {})[NDJSON] = {"schema": line}
    operation = _described(route.name, route.summary, responses)
    if names := re.findall(r"{(\w+)}", route.path):
        operation["parameters"] = [{"name": name, **_PARAMETER} for name in names]
    if route.query:
        operation.setdefault("parameters", []).extend(_query_parameters(route.query))
    if route.is_upload:
        operation["requestBody"] = {"required": True, **_BYTES}
    if route.body:
        operation["requestBody"] = {"required": True, **_content(route.body)}
    if route.is_batch:
        about = f"As {NDJSON}, this is the first line, and each later line is one more item."
        operation["requestBody"]["description"] = about
    return operation


def _query_parameters(query: type) -> list[dict[str, Any]]:
    _, schemas = msgspec.json.schema_components([query])
    # A parameter is left out, and is never null.
    return [
        {"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]}
        for name, schema in schemas[query.__name__]["properties"].items()
    ]


def _text(name: str, summary: str, public: bool) -> dict[str, Any]:
    done = {"description": "Done.", "content": {"text/plain": {"schema": {"type": "string"}}}}
    operation = _described(name, summary, {"200": done})
    return {"get": operation | {"security": []} if public else operation}


def _described(name: str, summary: str, responses: dict[str, Any]) -> dict[str, Any]:
    failed = {"description": "The service could not do it.", **_content(Failure)}
    return {"operationId": name, "summary": summary, "responses": responses | {"default": failed}}


def _content(shape: type) -> dict[str, Any]:
    return {"content": {_JSON: {"schema": _reference(shape)}}}


def _reference(shape: type) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(name=shape.__name__)}
