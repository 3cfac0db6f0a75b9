"""The entries of the compiled search's journal. Reading them needs no compiler."""

from enum import IntEnum


class CutNote(IntEnum):
    """The kinds of entry in the hint `cuts`, an array of (kind, index, value) that the compiled search leaves."""

    CUT = 0
    """Starts a cut, which is the sum of the entries that follow."""
    OUTPUT = 1
    """A multiple of an output minus its limit."""
    SIGN = 2
    """A multiple of what enters a neuron whose sign is fixed."""
    SHARE = 3
    """A multiple of an earlier cut of this node."""
    SLOPE = 4
    """The slope of the line under a neuron, where that is not the default."""
    BOX = 5
    """A bound of a free input, after all the cuts."""
