"""A tool that loads a large table once with `setup`, against one that loads it in each call."""

import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from typing import NamedTuple

import processes
from echo import ECHOES
from findings import Findings, Table, Value, at_least, at_most
from launch import Server, serve
from paces import Paces
from plan import Plan
from timing import Subject, check, timed

from toolcell import Limits

_AT_ONCE = 8
_KEYS = 100
_WAIT_SECONDS = 60
_COLUMNS = [
    *("language", "rows", "loading in each call: ms", "with setup: ms", "back to back: ms"),
    *("idle MiB", f"{_AT_ONCE} at once: MiB"),
]


class _Tool(NamedTuple):
    rows: int  # As many as take about 200 MB in this language.
    source: str


# Each sums the prices of `skus`. Given `hold`, it then says so, and waits until that file exists.
_TOOLS = {
    "python": _Tool(
        750_000,
        """
import os, time
products = {}
def read_table():
    with open("/data/products.tsv") as file:
        for line in file:
            sku, name, cents = line.split("\\t")
            products[sku] = (name, int(cents))
def main(input):
    if not products: read_table()
    total = sum(products[sku][1] for sku in input["skus"])
    if "hold" in input:
        print("holding")
        while not os.path.exists(input["hold"]): time.sleep(0.05)
    return total
""",
    ),
    "lua": _Tool(
        750_000,
        """
local products = {}
local function read_table()
  for line in io.lines("/data/products.tsv") do
    local sku, name, cents = line:match("([^\\t]*)\\t([^\\t]*)\\t(.*)")
    products[sku] = { name, tonumber(cents) }
  end
end
function main(input)
  if not next(products) then read_table() end
  local total = 0
  for _, sku in ipairs(input.skus) do total = total + products[sku][2] end
  if input.hold then
    print("holding")
    while not io.open(input.hold) do os.execute("sleep 0.05") end
  end
  return total
end
""",
    ),
    "php": _Tool(
        500_000,
        """<?php
$products = [];
function read_table() {
    global $products;
    $file = fopen("/data/products.tsv", "r");
    while ($line = fgets($file)) {
        [$sku, $name, $cents] = explode("\\t", $line);
        $products[$sku] = [$name, (int) $cents];
    }
}
function main($input) {
    global $products;
    if (!$products) read_table();
    $total = array_sum(array_map(fn ($sku) => $products[$sku][1], $input["skus"]));
    if (isset($input["hold"])) {
        echo "holding\\n";
        while (!file_exists($input["hold"])) usleep(50000);
    }
    return $total;
}
""",
    ),
    "ruby": _Tool(
        750_000,
        """
PRODUCTS = {}
def read_table
  File.foreach("/data/products.tsv") do |line|
    sku, name, cents = line.split("\\t")
    PRODUCTS[sku] = [name, cents.to_i]
  end
end
def main(input)
  read_table if PRODUCTS.empty?
  total = input["skus"].sum { |sku| PRODUCTS[sku][1] }
  if input["hold"]
    puts "holding"
    sleep 0.05 until File.exist?(input["hold"])
  end
  total
end
""",
    ),
}


def setup(plan: Plan) -> Findings:
    """A tool with `setup`, against one that loads 200 MB in each call"""
    rows: list[list[Value]] = []
    for language, tool in _TOOLS.items():
        title, count = ECHOES[language].title, plan.size(tool.rows, 1000)
        with (
            tempfile.TemporaryDirectory() as folder,
            serve("--prewarm=false", f"--allow-mounts={folder}") as server,
        ):
            shop = _Shop(server, Path(folder), language, count)
            once = shop.register("once", setup="read_table")
            once()
            server.settle()
            idle, busy = _cells_mib(server), shop.mib_during_calls("once")
            paces = Paces({"once": once, "each": shop.register("each")}, plan.calls(100))
        loading, spaced, packed = paces.spaced["each"], paces.spaced["once"], paces.packed["once"]
        times = [each.median * 1e3 for each in (loading, spaced, packed)]
        rows.append([title, f"{count:,}", *times, idle, busy])
        measure = f"{title}: loading in each call / with setup"
        yield at_least(50, f"{measure} (spaced)", paces.ratio("each", "once"))
        yield at_least(50, f"{measure} (back to back)", paces.packed["each"].median / packed.median)
        yield at_most(2, f"{title}: memory of {_AT_ONCE} calls at once / idle", busy / idle)
    yield Table("Setup", _COLUMNS, rows, "Times are medians.")


class _Shop:
    """A file of products, and the tools that look up their prices."""

    def __init__(self, server: Server, folder: Path, language: str, count: int) -> None:
        self._server, self._folder, self._language, self._count = server, folder, language, count
        self._random = Random(0)
        folder.chmod(0o755)
        with (folder / "products.tsv").open("w") as file:
            for n in range(count):
                print(f"SKU-{n:08}\tStainless steel bolt, hex head, model {n}\t{n}", file=file)

    def register(self, name: str, setup: str = "") -> Subject:
        self._server.client.register_tool(
            name,
            self._language,
            _TOOLS[self._language].source,
            setup=setup,
            mounts={"/data": str(self._folder)},
            limits=Limits(timeout=_WAIT_SECONDS),
        )

        def subject() -> float | None:
            input, total = self._order()
            call = self._server.client.call
            return timed(lambda: call(name, input).raise_for_status().value, total)()

        return subject

    def mib_during_calls(self, name: str) -> float:
        """Measured when all the calls have done their work, and none has returned."""
        holding = threading.Semaphore(0)

        def on_log(_stream: str, text: str) -> None:
            if "holding" in text:
                holding.release()

        def hold(input: dict[str, object], total: int) -> None:
            result = self._server.client.call(name, input | {"hold": "/data/go"}, on_log=on_log)
            check(result.raise_for_status().value, total)

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            calls = [pool.submit(hold, *self._order()) for _ in range(_AT_ONCE)]
            try:
                started = all(holding.acquire(timeout=_WAIT_SECONDS) for _ in calls)
                mib = _cells_mib(self._server)
                at_once = started and not any(call.done() for call in calls)
            finally:
                (self._folder / "go").touch()
            for call in calls:
                call.result()
        check(at_once, True)
        return mib

    def _order(self) -> tuple[dict[str, object], int]:
        numbers = self._random.sample(range(self._count), _KEYS)
        return {"skus": [f"SKU-{n:08}" for n in numbers]}, sum(numbers)


def _cells_mib(server: Server) -> float:
    return processes.proportional_mib(pid for cell in server.cells for pid in processes.tree(cell))
