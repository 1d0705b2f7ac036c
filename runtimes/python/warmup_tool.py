"""The tool that the harness calls to warm up. It must import nothing."""


def whole(input):  # type: ignore[no-untyped-def]
    return {"input": [input, 1.5]}


def by_name(items: list[object], count: int = 1) -> object:
    return items[:count]
