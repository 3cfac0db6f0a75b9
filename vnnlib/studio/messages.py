"""Findings in the page's words. The rest of vnnkit advises its users in terms of the command line."""

import re
from pathlib import Path

from vnnkit.diagnostics import Finding, VnnkitError
from vnnkit.model.load import node_label
from vnnkit.studio.document.design import NetworkDesign

_COMMAND_LINE = re.compile(r"(?<![\w-])--[a-z]|`vnnkit |`pip ")
_QUOTED = re.compile(r"`([^`]*)`")
# Advice on an option, for which the page has a field or a button.
_ADVICE = {
    "--input-shape": "Give its input shape below the path.",
    "--output-tensor": "Choose a layer on the canvas, and press “Make this the output”.",
    "--method": "The methods mixed and over-approx give larger sets sooner.",
    "--safe-region": "If it does, press “The text states the safe region”.",
    "--trust": "The studio runs no code from a file. Export this model as ONNX, and open that.",
    "--model": "Export the whole model as ONNX, and open that.",
    "--label-column": "If a column holds labels, call it `label` in a header.",
    "--network": "The studio holds one network.",
}
_OWN_NAMES = ("the network", "the property", "<model>", "<query>")


def explain(fault: VnnkitError) -> str:
    return describe(fault.findings[0])


def describe(finding: Finding) -> str:
    """Whole sentences, which start with the file and the line where there are any."""
    places = []
    if finding.file and finding.file not in _OWN_NAMES:
        places.append(Path(finding.file).name or finding.file)
    if finding.line:
        places.append(f"line {finding.line}" if places else f"Line {finding.line}")
    message = finding.message
    if finding.code == "runtime-refusal":
        message = "onnxruntime cannot run this model"
    # A clause that names an option is left out, as is a hint that does, and the page's own advice takes its place.
    clauses = message.split("; ")
    message = "; ".join([clauses[0], *(clause for clause in clauses[1:] if not _COMMAND_LINE.search(clause))])
    if finding.node:
        message += f" (at `{finding.node}`)"
    sentences = [f"{', '.join(places)}: {_closed(message)}" if places else sentence(message)]
    if finding.hint and not _COMMAND_LINE.search(finding.hint):
        sentences.append(sentence(finding.hint))
    sentences += [advice for option, advice in _ADVICE.items() if option in f"{finding.message} {finding.hint}"][:1]
    return _QUOTED.sub(r"“\1”", " ".join(sentences))


def with_labels(text: str, design: NetworkDesign) -> str:
    """With the canvas's name for the node that a described finding is at."""
    labels = design.labels
    for node in design.nodes:
        text = text.replace(f"(at “{node_label(node)}”)", f"(at {labels[node.output[0]]})")
    return text


def sentence(text: str) -> str:
    return _closed(text if text.startswith("onnx") else text[:1].upper() + text[1:])


def _closed(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."
