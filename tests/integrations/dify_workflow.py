"""Runs workflows on Dify's own engine. It reads a list of nodes, and writes how each one ended.

The engine finds the server in CODE_EXECUTION_ENDPOINT and CODE_EXECUTION_API_KEY.
"""

import base64
import contextlib
import json
import sys

from graphon import dsl
from graphon.dsl import node_factory
from graphon.template_rendering import Jinja2TemplateRenderer, TemplateRenderError

# Dify's application, which is not a package, renders templates with a program of this kind.
RENDER = """
import base64, jinja2
def main(source, variables):
    return {"text": jinja2.Template(base64.b64decode(source).decode()).render(**variables)}
"""


class SandboxRenderer(Jinja2TemplateRenderer):
    def render_template(self, template, variables):
        inputs = {"source": base64.b64encode(template.encode()).decode(), "variables": variables}
        try:
            executor = dsl.SandboxCodeExecutor()
            return executor.execute(language="python3", code=RENDER, inputs=inputs)["text"]
        except dsl.SandboxCodeExecutionError as error:
            raise TemplateRenderError(str(error)) from None


def run(node, inputs, key=None):
    variables = [{"variable": name, "value_selector": ["start", name]} for name in inputs]
    nodes = [
        {"id": "start", "data": {"type": "start", "title": "Start", "variables": []}},
        {"id": "node", "data": {"title": "Node", "variables": variables, **node}},
    ]
    graph = {"nodes": nodes, "edges": [{"source": "start", "target": "node"}]}
    app = {"kind": "app", "app": {"mode": "workflow"}, "workflow": {"graph": graph}}
    engine = dsl.loads(
        json.dumps(app, ensure_ascii=False),
        start_inputs=inputs,
        credentials={"code": {"execution_api_key": key}},
    )
    results = []
    with contextlib.suppress(RuntimeError):  # It raises after the event of a node that failed.
        for event in engine.run():
            if getattr(event, "node_id", None) == "node":
                results.append(event.node_run_result)
    return {"outputs": dict(results[-1].outputs), "error": results[-1].error}


if __name__ == "__main__":
    node_factory._DefaultJinja2TemplateRenderer = SandboxRenderer  # Its own uses no sandbox.
    json.dump({name: run(**case) for name, case in json.load(sys.stdin).items()}, sys.stdout)
