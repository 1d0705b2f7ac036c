"""The server's metrics, added up over its workers."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from prometheus_client.parser import text_string_to_metric_families


@dataclass
class ToolLoad:
    calls: float = 0
    failed: float = 0
    seconds: float = 0


@dataclass
class Load:
    is_ready: bool = True
    totals: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    cells: Counter[str] = field(default_factory=Counter)
    # The tenant's own, by tool and language.
    tools: dict[tuple[str, str], ToolLoad] = field(default_factory=lambda: defaultdict(ToolLoad))


def summarize(page: bytes, tenant: str) -> Load:
    load = Load()
    for family in text_string_to_metric_families(page.decode()):
        for name, labels, value, *_ in family.samples:
            if name == "toolcell_ready":
                load.is_ready &= bool(value)
            elif name == "toolcell_cells":
                load.cells[labels["state"]] += int(value)
            elif "tenant" not in labels:
                load.totals[name] += value
            elif labels["tenant"] == tenant and name == "toolcell_calls_total":
                tool = load.tools[labels["tool"], labels["language"]]
                tool.calls += value
                tool.failed += value if labels["status"] != "ok" else 0
            elif labels["tenant"] == tenant and name == "toolcell_call_seconds_sum":
                load.tools[labels["tool"], labels["language"]].seconds += value
    return load
