"""What the compiled search notes about its cuts, when a certificate is wanted.

An entry is a kind, an index and a value. Only what a checker cannot work out by itself is noted.
"""

from vnnkit.verifier.search.kernels.jit import helper
from vnnkit.verifier.search.kernels.notes import CutNote
from vnnkit.verifier.search.kernels.workspace import NEURON, Part, Workspace

# Compiled code takes plain numbers.
CUT, OUTPUT, SIGN, SHARE, SLOPE, BOX = map(int, CutNote)
# No part with one case notes more entries than this, for each of its inputs and rows.
ENTRIES_FOR_A_ROW = 16


@helper
def note(work: Workspace, kind: int, index: int, value: float) -> None:
    """Callers test for a journal first, since even an idle call slows the search."""
    at = work.noted[0]
    if at < len(work.journal):
        work.journal[at, 0], work.journal[at, 1], work.journal[at, 2] = kind, index, value
        work.noted[0] = at + 1


@helper
def note_row(part: Part, work: Workspace, row: int, factor: float) -> None:
    """A multiple of an output's limit, or of the sign that a split gave a neuron."""
    number, neurons = part.layout[row, NEURON], len(part.phases)
    if number >= neurons:
        note(work, OUTPUT, number - neurons, factor)
    elif number >= 0:
        note(work, SIGN, number, factor)
    else:
        note(work, SIGN, -1 - number, -factor)
