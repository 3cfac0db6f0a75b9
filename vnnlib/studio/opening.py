"""Reading what the user opens. No file is trusted with code."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vnnkit.converters.networks import load_network
from vnnkit.diagnostics import error
from vnnkit.files import PathLike, plain_name, read_source
from vnnkit.kinds import Kind, kind_of, model_format
from vnnkit.studio.document.design import NetworkDesign
from vnnkit.studio.document.document import Document


@dataclass(frozen=True)
class Opened:
    """A network, or else the text of a property. `remarks` say what reading has changed."""

    name: str
    design: NetworkDesign | None = None
    text: str = ""
    remarks: tuple[str, ...] = ()

    def into(self, document: Document) -> Document:
        if self.design is None:
            return document.with_property(self.text, self.name)
        return document.with_network(self.design, self.name)


def needs_conversion(path: Path) -> bool:
    return model_format(path) not in (None, "onnx")


def read_file(path: PathLike, input_shape: Sequence[int] | None = None, output_tensor: str | None = None) -> Opened:
    kind, name = kind_of(path), plain_name(path).stem
    if kind is Kind.QUERY:
        return Opened(name, text=read_source(path).text.decode(errors="replace"))
    if kind is not Kind.MODEL:
        raise error("bad-argument", "this is neither a network nor a property", path)
    model = load_network(path, input_shape=input_shape, output_tensor=output_tensor)
    design = NetworkDesign.of(model.proto)
    if input_shape and not needs_conversion(Path(path)):
        first = next(iter(design.inputs))
        has_batch = len(input_shape) != len(design.axes(first)) - 1
        design = design.with_input_axes(first, tuple(input_shape) if has_batch else (1, *input_shape))
    # What the page cannot draw is refused here, while the document is still as it was.
    _ = design.shapes
    return Opened(name, design, remarks=tuple(finding.message for finding in model.findings))
