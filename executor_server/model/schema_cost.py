"""An upper bound on the work of checking a value against a schema.

A check is slow when many parts of the schema apply to the same part of the value. In a recursive
schema whose alternatives overlap, that number multiplies at each level of the value.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_SAME_VALUE_BY_KEY = ("dependentSchemas", "dependencies")
_ANY_PROPERTY = ("additionalProperties", "unevaluatedProperties", "propertyNames")
_BY_PATTERN = ("patternProperties",)
_ANY_ITEM = ("items", "prefixItems", "additionalItems", "contains", "unevaluatedItems")
# Estimating must itself be quick. After so many steps, any further depth counts as too costly.
_MAX_STEPS = 200_000

# A part of the schema, and the nearest enclosing part with an `$id`, where its pointers start.
_Part = tuple[dict[str, Any], Any]


class _Unbounded(Exception):
    pass


class SchemaCost:
    def __init__(self, document: Any) -> None:
        self._document = document
        self._named = defaultdict[str, list[_Part]](list)
        self._find_names(document, document)
        self._costs: dict[tuple[int, int], float] = {}
        # The parts whose cost is known for any depth, and a count of the times that one was not.
        self._final_costs: dict[int, float] = {}
        self._cutoffs = self._steps = 0

    @property
    def is_final(self) -> bool:
        """Whether it has turned out that deeper values cost no more."""
        return id(self._document) in self._final_costs

    def at_depth(self, depth: int) -> float:
        """The most parts of the schema that can apply along one path through such a value."""
        if not isinstance(self._document, dict):
            return 1
        root = id(self._document)
        if known := self._final_costs.get(root) or self._costs.get((root, depth)):
            return known
        try:
            return self._cost(self._document, self._document, depth)
        except (_Unbounded, LookupError, TypeError, ValueError, AttributeError, RecursionError):
            return math.inf

    def _cost(self, schema: Any, base: Any, depth: int) -> float:
        self._step()
        if not isinstance(schema, dict):
            return 1
        if id(schema) in self._final_costs:
            return self._final_costs[id(schema)]
        cutoffs = self._cutoffs
        if depth < 0 or (id(schema), depth) in self._costs:
            self._cutoffs += 1
            return self._costs.get((id(schema), depth), 0)
        parts = list(self._same_value(schema, base))
        by_name, by_any_name, by_item, repeats = defaultdict[str, float](float), 0.0, 0.0, 1.0
        for part, scope in parts:
            for name, child in part.get("properties", {}).items():
                by_name[name] += self._cost(child, scope, depth - 1)
            for child in [*_values(part, _ANY_PROPERTY), *_entries(part, _BY_PATTERN)]:
                by_any_name += self._cost(child, scope, depth - 1)
            for child in _values(part, _ANY_ITEM):
                by_item += self._cost(child, scope, depth - 1)
            # These keywords check their neighbours again, to see what those covered.
            repeats *= 2 if "unevaluatedProperties" in part or "unevaluatedItems" in part else 1
        below = max(by_item, by_any_name + max(by_name.values(), default=0))
        cost = self._costs[id(schema), depth] = repeats * (len(parts) + below)
        if self._cutoffs == cutoffs:
            self._final_costs[id(schema)] = cost
        return cost

    def _same_value(self, schema: Any, base: Any) -> Iterator[_Part]:
        """The schema, and every part that it applies to the same value."""
        self._step()
        if isinstance(schema, dict):
            base = schema if "$id" in schema else base
            yield schema, base
            for each in [*_values(schema, _SAME_VALUE), *_entries(schema, _SAME_VALUE_BY_KEY)]:
                yield from self._same_value(each, base)
            for reference in _values(schema, _REFERENCES):
                for target, scope in self._resolve(reference, base):
                    yield from self._same_value(target, scope)

    def _step(self) -> None:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise _Unbounded

    def _resolve(self, reference: str, base: Any) -> Iterator[_Part]:
        resource, _, fragment = unquote(reference).partition("#")
        is_anchor = fragment[:1] not in ("", "/")
        name = f"#{fragment}" if is_anchor else resource
        if name and name not in self._named:
            raise _Unbounded
        target: Any
        for target, scope in self._named[name] if name else [(base, base)]:
            for step in [] if is_anchor else fragment.split("/")[1:]:
                key: Any = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
                scope = target if isinstance(target, dict) and "$id" in target else scope
            yield target, scope

    def _find_names(self, part: Any, base: Any) -> None:
        if isinstance(part, dict):
            if isinstance(name := part.get("$id"), str):
                base = part
                self._named[name.removesuffix("#")].append((part, base))
            for anchor in _values(part, ("$anchor", "$dynamicAnchor")):
                self._named[f"#{anchor}"].append((part, base))
            part = list(part.values())
        for each in part if isinstance(part, list) else ():
            self._find_names(each, base)


def _values(schema: dict[str, Any], keywords: tuple[str, ...]) -> list[Any]:
    found = [schema[keyword] for keyword in keywords if keyword in schema]
    return [each for value in found for each in (value if isinstance(value, list) else [value])]


def _entries(schema: dict[str, Any], keywords: tuple[str, ...]) -> list[Any]:
    return [each for keyword in keywords for each in schema.get(keyword, {}).values()]
