"""From a file to arrays, beside the official parser: python benchmarks/reading.py QUERY..."""

import random
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from timing import heading, row, timed_code

import vnnkit

OURS = "from vnnkit import read_query, parse_query; import vnnkit.query.forms.linear"
OFFICIAL = "import vnnlib, vnnlib.compat"
# The official parser takes gigabytes past this.
LARGEST_FOR_OFFICIAL = 50_000_000


def respaced(text: str) -> str:
    """Other spacing, comments and line ends, and the assertions in another order."""
    head, *assertions = text.split("(assert")
    random.Random(0).shuffle(assertions)
    return "( assert".join([head, *assertions]).replace(")\n", " ) ; note\r\n")


def write_spellings(path: str, files: list[Path]) -> None:
    query = vnnkit.read_query(path)
    texts = [query.source.text.decode(), second := vnnkit.convert(query, to="2.0").text, respaced(second)]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)


def main(paths: list[str]) -> None:
    heading("Query", "1.0, s", "2.0, s", "Respaced, s", "MB", "Official, s", "Official, MB", "Ratio", "Second call")
    for path in paths:
        with tempfile.TemporaryDirectory() as scratch:
            files = [Path(scratch, f"{number}.vnnlib") for number in range(3)]
            # In a process of its own, because a child's peak memory starts at its parent's.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_spellings, path, files).result()
            reads = [f"read_query({str(file)!r}).linear_form()" for file in files]
            ours = [timed_code(OURS, read) for read in reads]
            cells = [Path(path).name, *(each.inner for each in ours), round(max(each.megabytes for each in ours[:2]))]
            if files[1].stat().st_size > LARGEST_FOR_OFFICIAL:
                row(*cells, "", "", "", "")
                continue
            parse = f"vnnlib.compat.transform(vnnlib.parse_query_file({str(files[1])!r}))"
            theirs = timed_code(OFFICIAL, parse)
            again = timed_code(f"{OFFICIAL}; {parse}", parse).inner / timed_code(f"{OURS}; {reads[1]}", reads[1]).inner
        row(*cells, theirs.inner, round(theirs.megabytes), theirs.inner / max(each.inner for each in ours[:2]), again)


if __name__ == "__main__":
    main(sys.argv[1:])
