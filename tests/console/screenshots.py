"""Remakes the README's picture of the console. Given a folder, it saves every page there instead.

PYTHONPATH=tests .venv/bin/python tests/console/screenshots.py [FOLDER]

The picture uses Debian's fonts-inter and fonts-jetbrains-mono.
"""

import io
import shutil
import sys
import tempfile
from pathlib import Path

from browsers import DESKTOP, PHONE, chromium, launch, sign_in
from PIL import Image
from playwright.sync_api import expect
from servers import ROOT
from tenants import guarded
from web_clients import HTTP, http_address

from toolcell import Limits

FORECAST = '''from typing import Literal

import matplotlib.pyplot as plt

SALES = {"north": [31, 35, 33, 41, 46, 44, 52, 58], "south": [22, 21, 27, 26, 30, 34]}


def main(region: Literal["north", "south", "east"], months: int = 4, growth: float = 0.06):
    """Project a region's monthly sales, and draw them."""
    past = SALES[region]
    print(f"read {len(past)} months for {region}")
    # Growth compounds from the last month.
    ahead = [round(past[-1] * (1 + growth) ** n) for n in range(months + 1)]
    figure, axes = plt.subplots(figsize=(6, 2.6), dpi=150, layout="tight")
    axes.plot(past, "o-", color="#5b54e8", label="sold")
    axes.plot(range(len(past) - 1, len(past) + months), ahead, "o--", color="#24a86b", label="next")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return {"total": sum(ahead[1:]), "peak": max(ahead)}
'''
CODE = """import matplotlib.pyplot as plt

for n in range(3):
    print("step", n)
plt.figure(figsize=(6, 3)).gca().bar(["a", "b", "c"], [3, 7, 5])
2 ** 80"""


def fill(client):
    """Returns the id of a failed call."""
    earlier = FORECAST.replace("(1 + growth) ** n", "(1 + growth * n)").replace("0.06", "0.05")
    earlier = earlier.replace("    # Growth compounds from the last month.\n", "")
    client.register_tool("forecast", "python", earlier, input_as="fields")
    options = {"input_as": "fields", "limits": Limits(timeout=60), "replace": True}
    client.register_tool("forecast", "python", FORECAST, **options)
    for b in range(5):
        client.call("calculate", {"a": 10, "b": b})
    client.call("convert_units", {"value": 3, "from": "km", "to": "kg"})
    client.call("calculate", {"a": "ten"})
    client.run("shell", "sleep 5", limits=Limits(timeout=0.2))
    client.call("forecast", {"region": "south"})
    client.session("python", name="chat-42").run("x = 1")
    return client.call("forecast", {"region": "east"}).call_id


def try_forecast(page, url):
    page.goto(f"{url}tools/forecast")
    page.get_by_label("region").select_option("north")
    launch(page)


def every_page(page, url, failed):
    """Yields each page's name while it is showing."""
    paths = ["", "tools/plot_series", "tools/loan_schedule", "tools/forecast/source"]
    paths += ["tools/forecast/versions", "calls", f"calls/{failed}", "sessions", "load"]
    for path in [*paths, "languages", "calls?tool=none", "tools/forcast"]:
        page.goto(url + path)
        expect(page.locator("#sign-out")).to_be_visible()
        yield path.replace(failed, "failed").replace("/", "-").replace("?", "-") or "tools"
    try_forecast(page, url)
    yield "try"
    page.get_by_label("region").select_option("east")
    launch(page, "error")
    yield "try-failed"
    page.goto(f"{url}run?language=python")
    page.get_by_label("Code").fill(CODE)
    launch(page)
    yield "run"
    page.goto(f"{url}tools/forecast/versions")
    page.get_by_role("button", name="Roll back").click()
    yield "rollback"
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    yield "sign-in"


def signed_in(browser, url, token, **options):
    page = browser.new_context(**options).new_page()
    page.goto(url)
    sign_in(page, token)
    return page


def main(folder=None):
    with tempfile.TemporaryDirectory() as temporary, chromium() as browser:
        tools = shutil.copytree(ROOT / "examples/tools", Path(temporary, "tools"))
        (tools / "send_report").mkdir()
        (tools / "send_report/tool.toml").write_text('langauge = "python"')
        flags = [HTTP, f"--tools={tools}", "--history-values"]
        with guarded(Path(temporary), *flags, tokens={"operator": {"tenant": "acme"}}) as server:
            failed = fill(server.clients["operator"])
            url, token = f"http://{http_address(server)}/console/", server.tokens["operator"]
            if not folder:
                page = signed_in(browser, url, token, viewport={"width": 1200, "height": 730})
                try_forecast(page, url)
                picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
                picture.save(ROOT / "docs/console.png", optimize=True)
                return
            for device, options in {"desktop": DESKTOP, "phone": PHONE}.items():
                page = signed_in(browser, url, token, **options)
                for name in every_page(page, url, failed):
                    for scheme in ("light", "dark"):
                        page.emulate_media(color_scheme=scheme)
                        path = f"{folder}/{device}-{scheme}-{name}.png"
                        page.screenshot(path=path, full_page=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
