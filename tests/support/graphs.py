"""Models written in ONNX's text syntax."""

import onnx.parser

import fixtensor as ft


def parsed(text, opset=21):
    """`text` is a graph, and then any functions, which are of the domain "local"."""
    imports = f'opset_import: ["": {opset}, "local": 1, "ai.onnx.preview": 1]'
    text = text.replace("<function", f'<domain: "local", {imports}')
    return onnx.parser.parse_model(f"<ir_version: 10, {imports}> {text}")


def run_text(text, dtype=ft.FP16x16, **feeds):
    """The outputs as nested lists."""
    return [_listed(value) for value in ft.Session(parsed(text), dtype).run(None, feeds)]


def _listed(value):
    return list(map(_listed, value)) if isinstance(value, list) else value.numpy().tolist()
