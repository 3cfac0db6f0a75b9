"""Writes the pages that restate `spec/`."""

import tomllib
from pathlib import Path

from vnnkit import spec


def rules_page() -> str:
    lines = [
        "# Rules and limits",
        "",
        "Generated from `spec/` by `docs/generate.py`. Every finding has one of these codes, and codes are stable.",
        "A *departure* has only one meaning: `check` reports it as an error, and other commands warn and read on.",
        "",
        "| Code | Severity | Rule |",
        "|---|---|---|",
    ]
    for rule in spec.rules().values():
        text = f"**{rule.summary}.** {' '.join(rule.explanation.split())}".replace("|", r"\|")
        lines.append(f"| `{rule.code}` | {'departure' if rule.departure else rule.severity} | {text} |")
    lines += ["", "## Limits", "", "Input past a limit is refused with the code `limit`.", ""]
    limits = tomllib.loads(Path(spec.__file__).with_name("limits.toml").read_text(encoding="utf-8"))
    lines += [f"- {limit['value']:,} {limit['counts']}" for limit in limits.values()]
    lines += ["", "## The operator table", ""]
    lines += [f"- {group.capitalize()}: {', '.join(names)}" for group, names in spec.operator_groups().items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("rules.md").write_text(rules_page(), encoding="utf-8")
