"""`convert`, `compare` and `property`."""

import sys
from typing import Any

from vnnkit import spec
from vnnkit.cli import options, output
from vnnkit.cli.options import Arguments
from vnnkit.diagnostics import error
from vnnkit.files import check_targets

_OF_A_BALL = ("samples", "labels", "label_column", "row", "epsilon", "norm", "clip", "mean", "std")
_COMPARING = ("samples", "label_column", "row", "tolerance", "classes", "properties", "timeout", "jobs")
_CONVERTING = ("to", "notation", "element_type", "safe_region", "opset", "channels_first", "properties", "profile")


def add_commands(commands: Any) -> None:
    parser = options.command(commands, "convert", convert)
    parser.add_argument("source", metavar="SOURCE", help="a model, a query or a benchmark's folder")
    parser.add_argument("-o", "--output", metavar="TARGET", help="a query is printed without it")
    group = parser.add_argument_group("queries")
    _add_version(group, None)
    group.add_argument("--notation", choices=("unrolled", "matrix"), help="of 1.0 names (default: unrolled)")
    options.add_safe_region(group)
    options.add_networks(parser)
    group = parser.add_argument_group("models")
    help = "vnncomp keeps the operators that are outside the table (default: table)"
    group.add_argument("--profile", choices=("table", "vnncomp"), help=help)
    help = "also compare on this property's region; --channels-first writes it again beside the target"
    group.add_argument("--property", dest="properties", action="append", metavar="QUERY", help=help)
    group.add_argument("--opset", type=int, metavar="N", help="of the written model (default: 13 for the table)")
    group.add_argument("--channels-first", action="store_true", help="give a channels-last model the input order NCHW")
    _add_compare(options.command(commands, "compare", compare))
    _add_property(options.command(commands, "property", make_property))


def _add_version(parser: Any, default: str | None) -> None:
    parser.add_argument("--to", choices=spec.versions(), default=default, help="the version to write")
    parser.add_argument("--element-type", metavar="TYPE", help="of 2.x tensors (default: real)")


def _add_compare(parser: options.Parser) -> None:
    parser.add_argument("models", nargs=2, metavar="MODEL", help="the original, and the copy")
    options.add_reading(parser)
    group = parser.add_argument_group("what must hold (default: equal outputs, up to rounding)")
    group.add_argument("--tolerance", type=float, metavar="T", help="no output differs by more than this")
    group.add_argument("--classes", action="store_true", help="both give the same class")
    group = parser.add_argument_group("on which points (default: generated ones)")
    group.add_argument("--samples", "--sample", metavar="FILE", help="an .npy, .npz, CSV or IDX file, a sample a row")
    group.add_argument("--label-column", metavar="COLUMN", help="a column of the CSV file that is not an input")
    group.add_argument("--row", type=int, metavar="N", help="only this sample, from 0")
    group = parser.add_argument_group("regions to prove it on: a ball around each sample, a box, or a query's inputs")
    options.add_ball(group)
    options.add_numbers(group, "--lower", "one number, or one for each input")
    options.add_numbers(group, "--upper", "likewise")
    help = "without --tolerance or --classes, this only adds points of its region"
    group.add_argument("--property", dest="properties", action="append", metavar="QUERY", help=help)
    group.add_argument("--timeout", type=options.seconds, metavar="S", help="for each region (default: 60)")
    options.add_jobs(parser)


def _add_property(parser: options.Parser) -> None:
    parser.add_argument("-o", "--output", metavar="QUERY", help="it is printed without this")
    parser.add_argument("--network", metavar="MODEL", help="gives the shapes, and the sample's class")
    options.add_reading(parser)
    parser.add_argument("--outputs", type=options.count, metavar="N", help="their number, without a network")
    _add_version(parser, "1.0")
    group = parser.add_argument_group("the inputs: a box, or a ball around a sample")
    options.add_numbers(group, "--lower", "one number, or one for each input")
    options.add_numbers(group, "--upper", "likewise")
    options.add_samples(group, "--sample", required=False)
    group.add_argument("--row", type=int, metavar="N", help="which of the file's samples, from 0")
    options.add_ball(group)
    group = parser.add_argument_group("what must hold")
    group.add_argument("--label", type=int, metavar="K", help="the class that stays on top (default: the sample's)")
    options.add_goal(group)


def convert(arguments: Arguments) -> int:
    """Convert a model to compliant ONNX or back, a query to another version, or a benchmark to its published form."""
    from vnnkit.conformance.convert import convert, converter_for
    from vnnkit.conformance.translate import Translation

    settings = options.given(arguments, *_CONVERTING)
    if networks := options.networks(arguments):
        settings["networks"] = networks
    else:
        settings |= options.given(arguments, *options.READING)
    job = converter_for(arguments.source, arguments.format).__name__
    if arguments.output is None and job != "convert_query":
        raise error("bad-argument", "say where to write the result, with -o")
    if job == "convert_benchmark":
        with output.progress_bar("instances") as progress:
            result = convert(arguments.source, arguments.output, progress=progress, notify=output.tell, **settings)
    else:
        result = convert(arguments.source, arguments.output, **settings)
    if isinstance(result, Translation):
        return _print_translation(result, arguments)
    output.warn(result.findings)
    if arguments.json:
        output.print_json(result.to_json())
    else:
        output.say(f"wrote {arguments.output}: {result.summary()}")
    return int(job == "convert_benchmark" and not result.ok)


def _print_translation(translation: Any, arguments: Arguments) -> int:
    output.warn(translation.findings)
    if arguments.json:
        output.print_json(translation.to_json() | ({} if arguments.output else {"text": translation.text}))
    elif arguments.output:
        output.say(f"wrote {arguments.output}: VNN-LIB {translation.query.version}")
    else:
        sys.stdout.write(translation.text)
    return 0


def compare(arguments: Arguments) -> int:
    """Test whether two models, of any formats, behave alike on points, or prove it on a region."""
    from vnnkit.conformance.benchmarks.balls import Ball
    from vnnkit.conformance.models.compare import compare_models

    lower, upper = options.flat(arguments.lower), options.flat(arguments.upper)
    has_ball = bool(options.given(arguments, "epsilon", "norm", "clip", "mean", "std"))
    if bool(lower) != bool(upper) or (lower and has_ball):
        raise error("bad-argument", "a region is either --lower and --upper, or --samples and --epsilon")
    settings = options.given(arguments, *options.READING, *_COMPARING)
    if has_ball:
        settings["region"] = Ball(arguments.epsilon or 0.0, **options.ball_options(arguments))
    elif lower:
        settings["region"] = (lower, upper)
    with output.progress_bar("regions") as progress:
        agreement = compare_models(*arguments.models, progress=progress, **settings)
    if arguments.json:
        output.print_json(agreement.to_json())
    else:
        output.say(f"{agreement.verdict}: {agreement.summary()}")
    if agreement.verdict == "different" and agreement.points > 1 and not arguments.samples:
        output.tell("these points are generated; --samples takes your own")
    return {"different": 1, "undecided": 2}.get(agreement.verdict, 0)


def make_property(arguments: Arguments) -> int:
    """Write a property for a box, or for robustness around a sample."""
    from vnnkit.conformance.benchmarks.properties import make_property
    from vnnkit.conformance.benchmarks.samples import sample_files
    from vnnkit.conformance.translate import convert_query
    from vnnkit.model.load import model_files

    network = arguments.network and options.model_file(arguments.network, arguments)
    if arguments.output:
        inputs = [*sample_files(arguments.samples, arguments.labels), *model_files(network)]
        check_targets(arguments.output, inputs=inputs)
    lower, upper = options.flat(arguments.lower), options.flat(arguments.upper)
    settings = options.given(arguments, "outputs", "label") | options.goal_options(arguments)
    if arguments.samples and not (lower or upper):
        ball = options.ball(arguments)
        network, sample, expected = _chosen_sample(arguments, network)
        query = make_property(ball, sample, network=network, expected=expected, **settings)
    elif lower and upper and not options.given(arguments, *_OF_A_BALL):
        query = make_property((lower, upper), network=network, **settings)
    else:
        raise error("bad-argument", "give either --lower and --upper, or --sample and --epsilon")
    translation = convert_query(query, arguments.output, to=arguments.to, element_type=arguments.element_type)
    return _print_translation(translation, arguments)


def _chosen_sample(arguments: Arguments, network: Any) -> tuple[Any, Any, Any]:
    """The loaded network, the sample and its labels. Without a network or a row, the whole file is the sample."""
    from vnnkit.conformance.benchmarks.samples import SampleSource

    given, row = (arguments.samples, arguments.labels, arguments.label_column), arguments.row
    if network:
        from vnnkit.conformance.benchmarks.question import load_with_samples

        network, samples = load_with_samples(network, *given)
    else:
        samples = SampleSource(*given).samples(None)
        if row is None and samples.labels is None:
            return None, samples.values, None
    if row is None and len(samples) > 1:
        raise error("bad-argument", f"there are {len(samples)} samples; choose one with --row", samples.name)
    if not 0 <= (row := row or 0) < len(samples):
        raise error("bad-argument", f"the rows run from 0 to {len(samples) - 1}", samples.name)
    return network, samples.values[row], None if samples.labels is None else samples.labels[row]
