"""The OpenAPI document, made from the routes and from the types that read and write their JSON."""

import re
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any

import msgspec

from . import forms
from .bodies import Body
from .errors import Failure
from .replies import Event
from .request_body import NDJSON
from .routes import ROUTES, Route

_JSON = "application/json"
_REFERENCE = "#/components/schemas/{name}"
# A file can be of any type. That one has no schema, or TypeScript would take only a string.
_BYTES: dict[str, Any] = {
    "content": {
        "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
        "*/*": {},
    }
}
_ABOUT = (
    "What a tool did, failures included, is a Result with the status 200. What the service could "
    "not do is a Failure. A server that has tokens wants one; a server that has none ignores it."
)


def document() -> dict[str, Any]:
    operations = [
        operation for route in ROUTES for operation in (route.unary, route.streaming) if operation
    ]
    shapes = [Failure, *(route.body for route in ROUTES), *(each.shape for each in operations)]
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
            "schemas": _schemas(filter(None, shapes)),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _schemas(shapes: Iterable[type]) -> dict[str, Any]:
    _, schemas = msgspec.json.schema_components(shapes, ref_template=_REFERENCE)
    for schema in schemas.values():
        if "enum" in schema:
            schema["type"] = "string"
        for name, field in schema.get("properties", {}).items():
            # Generators take a key that has a default to be one that is always there.
            field.pop("default", None)
            schema["properties"][name] = _simplified(field)
    for body in _subclasses(Body):
        if body.conflicts and body.__name__ in schemas:
            schemas[body.__name__]["not"] = {"anyOf": list(body.conflicts)}
    for event in Event.__subclasses__():
        schema = schemas[event.__name__]
        del schema["type"], schema["required"]
        schema["oneOf"] = [
            {"type": "object", "properties": {name: field}, "required": [name]}
            for name, field in schema.pop("properties").items()
        ]
    return schemas


def _subclasses(body: type[Body]) -> Iterator[type[Body]]:
    for each in body.__subclasses__():
        yield each
        yield from _subclasses(each)


def _simplified(schema: forms.Schema) -> forms.Schema:
    """With one level of `anyOf`, and without `forms.Whole`, which "integer" includes."""
    if "anyOf" not in schema:
        return schema
    rest, choices = {key: value for key, value in schema.items() if key != "anyOf"}, []
    for choice in map(_simplified, schema["anyOf"]):
        if "description" in choice:
            rest["description"] = choice.pop("description")
        if "multipleOf" not in choice:
            choices += choice.get("anyOf", [choice])
    return rest | (choices[0] if len(choices) == 1 else {"anyOf": choices})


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
        operation["parameters"] = [
            {"name": name, "in": "path", "required": True, "schema": _path_schema(route, name)}
            for name in names
        ]
    if route.query:
        operation.setdefault("parameters", []).extend(_query_parameters(route.query))
    if route.is_upload:
        operation["requestBody"] = _BYTES
    if route.body:
        is_required = any(field.required for field in msgspec.structs.fields(route.body))
        operation["requestBody"] = {"required": is_required, **_content(route.body)}
    if route.is_batch:
        about = f"As {NDJSON}, this is the first line, and each later line is one more item."
        operation["requestBody"]["description"] = about
        content = operation["requestBody"]["content"]
        content[NDJSON] = content[_JSON]
    return operation


def _path_schema(route: Route, name: str) -> forms.Schema:
    if route.path.startswith("/v1/runtimes/"):
        return forms.RUNTIME
    return {"name": forms.NAME, "call_id": forms.CALL_ID, "path": forms.SESSION_PATH}[name]


def _query_parameters(query: type) -> list[dict[str, Any]]:
    _, schemas = msgspec.json.schema_components([query])
    parameters = []
    for name, schema in schemas[query.__name__]["properties"].items():
        given = schema["anyOf"][0] if schema["default"] is None else schema
        if schema["default"] is None and given["type"] != "string":  # In text, "null" is a word.
            given = {"anyOf": schema["anyOf"]}
        parameters.append({"name": name, "in": "query", "schema": given})
    return parameters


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
