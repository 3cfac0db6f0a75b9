"""`reach`, `train`, `acc` and `studio`."""

import argparse
from dataclasses import fields
from typing import Any

from vnnkit.cli import options, output
from vnnkit.cli.options import Arguments
from vnnkit.diagnostics import need, plural
from vnnkit.files import check_targets
from vnnkit.training.recipe import CHOICES, Recipe
from vnnkit.verifier.control import METHODS

_SHOWN_INPUTS = 8
_WITNESS_SECONDS = 10.0


def add_commands(commands: Any) -> None:
    parser = options.command(commands, "reach", reach)
    parser.add_argument("query", metavar="QUERY", help="its conditions on inputs give the region")
    options.add_networks(parser, required=True)
    parser.add_argument(
        "--method", choices=METHODS[1:], help="exact stars, or with some or no splits (default: complete)"
    )
    parser.add_argument("--refine", type=int, metavar="N", help="neurons a layer that `mixed` splits (default: 1)")
    parser.add_argument("--timeout", type=options.seconds, metavar="S")
    parser.add_argument("--plot", metavar="FILE", help="a .png, .svg or .pdf of a projection")
    parser.add_argument("--axes", nargs=2, metavar="VARIABLE", help="to project on, such as Y_0 Y_1")
    options.add_safe_region(parser)
    _add_train(options.command(commands, "train", train))
    parser = options.command(commands, "acc", acc)
    parser.add_argument("-o", "--output", metavar="DIR", default="acc", help="the benchmark to write (default: acc)")
    parser.add_argument(
        "--th", dest="headway", type=float, metavar="S", help="headway: 1, 1.5, 2 or 2.5 (default: 1.5)"
    )
    parser.add_argument("--d0", dest="margin", type=float, metavar="M", help="margin: 2.5, 5, 7.5 or 10 (default: 5)")
    parser.add_argument("--recipe", choices=("quick", "paper"), help="the paper's takes hours (default: quick)")
    parser.add_argument(
        "--network",
        dest="networks",
        action="append",
        metavar="PATH",
        help="a model, or a folder of them, instead of training",
    )
    parser.add_argument("--prove", action="store_true", help="also train each network until its properties are proved")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--timeout", type=options.seconds, metavar="S", help="for each cell of the table (default: 20)")
    parser = options.command(commands, "studio", studio)
    parser.add_argument("model", nargs="?", metavar="MODEL")
    parser.add_argument("query", nargs="?", metavar="QUERY")
    parser.add_argument("--port", type=int, default=0, help="on 127.0.0.1 (default: a free one)")
    parser.add_argument("--no-browser", dest="browser", action="store_false", help="only print the address")


def _add_train(parser: options.Parser) -> None:
    parser.add_argument("data", metavar="DATA", help="a CSV or .npz file, or MNIST's IDX images or their folder")
    parser.add_argument("-o", "--output", metavar="MODEL", required=True)
    start = parser.add_mutually_exclusive_group(required=True)
    start.add_argument(
        "--layers", type=options.shape, metavar="3,20,10,1", help="sizes, from the inputs to the outputs"
    )
    start.add_argument("--network", metavar="MODEL", help="to start from")
    options.add_reading(parser)
    parser.add_argument(
        "--target",
        dest="targets",
        action="append",
        metavar="COLUMN",
        help="by name or number (default: the column named label, class or target, or else the last)",
    )
    parser.add_argument("--labels", metavar="FILE", help="the targets, where DATA has only the inputs")
    parser.add_argument("--checkpoint", metavar="FILE", help="written after each epoch, and resumed if it exists")
    parser.add_argument("--plot", metavar="FILE", help="a .png, .svg or .pdf of the losses")
    parser.add_argument(
        "--property", dest="properties", action="append", metavar="QUERY", help="train on until this is proved"
    )
    parser.add_argument("--budget", type=options.seconds, metavar="S", help="for proving (default: 120)")
    options.add_safe_region(parser)
    group = parser.add_argument_group("the recipe", (Recipe.__doc__ or "").replace("`", ""))
    for field in fields(Recipe):
        kind: dict[str, Any] = (
            {"action": argparse.BooleanOptionalAction}
            if isinstance(field.default, bool)
            else {"type": type(field.default), "choices": CHOICES.get(field.name)}
        )
        group.add_argument(
            f"--{field.name.replace('_', '-')}", default=field.default, help=f"default: {field.default}", **kind
        )


def reach(arguments: Arguments) -> int:
    """Compute the outputs that a query's inputs can give."""
    from vnnkit.model.load import model_files
    from vnnkit.plots import check_plot, plot_reach
    from vnnkit.verifier.stars.reach import reach
    from vnnkit.verifier.verify import verify

    networks = options.networks(arguments) or {}
    if arguments.plot:
        check_plot(arguments.plot)
        check_targets(arguments.plot, inputs=[arguments.query, *model_files(networks)])
    found = reach(arguments.query, networks, **options.given(arguments, "method", "refine", "timeout", "safe_region"))
    output.warn(found.instance.warnings)
    if arguments.plot:
        verdict = verify(found.instance.query, networks, timeout=_WITNESS_SECONDS, progress=output.tell)
        plot_reach(found, arguments.plot, arguments.axes, getattr(verdict, "witness", None))
    if arguments.json:
        output.print_json(found.to_json())
        return 0

    def shown(inputs: Any) -> str:
        return (
            ""
            if inputs is None
            else " ".join(f"{value:.7g}" for value in inputs[:_SHOWN_INPUTS]) + " ..." * (len(inputs) > _SHOWN_INPUTS)
        )

    output.say(f"{plural(len(found), 'star')}, {'exact' if found.exact else 'over-approximated'}")
    rows = [
        (each.name, f"{each.lower:.9g}", f"{each.upper:.9g}", shown(each.lowest), shown(each.highest))
        for each in found.ranges
    ]
    headings = ["Output", "Lowest", "Highest", "Lowest at", "Highest at"][: 5 if found.exact else 3]
    output.print_table(headings, (row[: len(headings)] for row in rows))
    return 0


def train(arguments: Arguments) -> int:
    """Train a network, and write it as compliant ONNX."""
    from vnnkit.plots import check_plot, plot_losses
    from vnnkit.training.train import train, training_inputs

    recipe = Recipe(**{field.name: getattr(arguments, field.name) for field in fields(Recipe)})
    if arguments.plot:
        check_plot(arguments.plot)
        inputs = training_inputs(arguments.data, arguments.network, arguments.properties or (), arguments.labels)
        check_targets(arguments.output, arguments.checkpoint, arguments.plot, inputs=inputs)
    settings = options.given(arguments, "labels", "targets", "checkpoint", "properties", "budget", "safe_region")
    with output.progress_bar("training") as progress:
        done = train(
            arguments.data,
            arguments.layers or options.model_file(arguments.network, arguments),
            arguments.output,
            recipe,
            progress=progress,
            **settings,
        )
    if arguments.plot:
        plot_losses(done.losses, arguments.plot)
    if arguments.json:
        output.print_json(done.to_json())
    else:
        output.say(f"wrote {arguments.output} after {plural(len(done.losses['training']), 'epoch')}")
        if names := [f"`{name}`" for name in done.target_columns]:
            output.say(
                f"the target is the column {names[0]}"
                if len(names) == 1
                else f"the targets are the columns {', '.join(names)}"
            )
        if done.classes:
            output.say(f"its outputs stand for {', '.join(done.classes)}")
        output.say(f"test {done.score}" + (f"; without the properties, {done.plain.score}" if done.plain else ""))
        if done.is_unchanged:
            output.say("no epoch did better than the given model, so its weights were kept")
        elif done.before is not None and done.score.is_worse_than(done.before):
            output.say(f"that is worse than the given model, which had {done.before}")
        elif done.before is not None:
            output.say(f"the given model had {done.before}")
        output.say(f"under onnxruntime, its largest difference from the trained module is {done.error:.3g}")
        for name, verdict in done.verdicts.items():
            output.say(f"{name}: {'proved' if verdict == 'unsat' else f'not proved ({verdict})'}")
    return int(not done.ok)


def acc(arguments: Arguments) -> int:
    """Reproduce the adaptive cruise control study: train, write the benchmark, and verify."""
    from vnnkit.training.acc import SETTINGS, acc

    settings = options.given(arguments, "headway", "margin", "recipe", "networks", "prove", "seed", "timeout")
    with output.progress_bar("acc") as progress:
        study = acc(arguments.output, progress=progress, **settings)
    if study.errors:
        output.tell("The data is from a stand-in control law: the paper's production controller is not public.")
    if arguments.json:
        output.print_json(study.to_json())
        return 0
    rows: dict[tuple[str, str], list[str]] = {}
    for cell in study.table:
        rows.setdefault((cell.network, cell.property), []).append(f"{cell.result} ({cell.seconds:.2f} s)")
    output.print_table(["Network", "Property", *SETTINGS], ((*key, *cells) for key, cells in rows.items()))
    for name, loss in study.errors.items():
        output.say(f"{name}: test mean squared error {loss:.4g}")
    output.say(f"wrote the benchmark {arguments.output}, for TH = {study.headway:g} and D0 = {study.margin:g}")
    return 0


def studio(arguments: Arguments) -> int:
    """Open a local page to build, edit, train and verify networks."""
    need("nicegui", "studio")
    from vnnkit.studio.server import serve

    def announce(address: str) -> None:
        output.print_json({"address": address}) if arguments.json else output.say(address)
        print(end="", flush=True)

    serve(arguments.model, arguments.query, arguments.port, arguments.browser, announce)
    return 0
