"""Stands in for a model. A word of the question picks the code, and its result fills the answer."""

from toolcell import ScriptedModel, ToolCall

EXPLORE = """\
import pathlib
import pandas as pd

sheets = [path for path in pathlib.Path().iterdir() if path.suffix in (".csv", ".xlsx")]
assert sheets, "attach a .csv or .xlsx file"
path = max(sheets, key=lambda path: path.stat().st_mtime)
table = pd.read_csv(path) if path.suffix == ".csv" else pd.read_excel(path)
print(table.head())

label, amount = table.columns[0], table.select_dtypes("number").columns[-1]
totals, means = table.groupby(label)[amount].sum(), []
dict(file=path.name, rows=len(table), amount=amount, total=float(totals.sum()))"""

INSTALL = """\
%pip install tabulate
import importlib.metadata
from tabulate import tabulate

print(tabulate(totals.items(), headers=[label, amount]))
dict(version=importlib.metadata.version("tabulate"))"""

CHART = """\
import matplotlib.pyplot as plt

totals.plot.bar(ylabel=amount, rot=0, figsize=(6, 3))
plt.tight_layout()
plt.show()
dict(leader=str(totals.idxmax()), most=float(totals.max()))"""

SIMULATE = """\
import time

for _ in range(100):
    means.append(table[amount].sample(frac=1, replace=True).mean())
    print("sample", len(means), flush=True)
    time.sleep(0.25)  # Slow enough for you to press Stop.
dict(samples=len(means))"""

CARRY_ON = """\
from tabulate import tabulate

kept = len(means)
means += [table[amount].sample(frac=1, replace=True).mean() for _ in range(200)]
low, high = pd.Series(means).quantile([0.025, 0.975])
print(tabulate([[len(means), low, high]], headers=["samples", "low", "high"]))
dict(kept=kept, samples=len(means), low=low, high=high)"""

SCRIPT = {
    "explore": (EXPLORE, "{file} has {rows} rows, and its {amount} adds up to {total:,.0f}."),
    "install": (INSTALL, "I installed tabulate {version}, and printed the totals with it."),
    "chart": (CHART, "{leader} leads, with {most:,.0f}."),
    "simulate": (SIMULATE, "Nobody stopped me, so I have {samples} samples."),
    "carry on": (
        CARRY_ON,
        "I still had {kept} samples, and now have {samples}. "
        "The mean is probably between {low:,.0f} and {high:,.0f}.",
    ),
}


def reply(request):
    question, results = request.context.messages[0].content.lower(), request.context.tool_calls
    if not (words := [word for word in SCRIPT if word in question]):
        return f"I am only a script. Say one of: {', '.join(SCRIPT)}."
    code, answer = SCRIPT[min(words, key=question.index)]
    if not results:
        return ToolCall("run_code", {"code": code})
    if not results[-1].ok:
        return "That failed, as you can see above. Take the steps in order, with a file attached."
    return answer.format(**results[-1].value)


scripted_analyst = ScriptedModel(reply, repeat=True)
