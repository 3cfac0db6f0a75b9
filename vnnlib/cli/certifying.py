"""`certify`."""

from typing import Any

from vnnkit.cli import options, output
from vnnkit.cli.options import Arguments
from vnnkit.diagnostics import plural


def add_commands(commands: Any) -> None:
    parser = options.command(commands, "certify", certify)
    parser.add_argument("--network", metavar="MODEL", required=True, help="a model of any format")
    options.add_samples(parser)
    parser.add_argument(
        "-o", "--output", metavar="DIR", required=True, help="for the page, the tables and the evidence"
    )
    parser.add_argument("--proofs", action="store_true", help="write a certificate for each proved sample")
    parser.add_argument("--overwrite", action="store_true", help="discard the folder's results instead of resuming")
    group = parser.add_argument_group("the inputs: a ball around each sample")
    options.add_ball(group, several=True)
    group.add_argument("--radius", action="store_true", help="search for each sample's largest safe radius")
    options.add_goal(parser.add_argument_group("what must hold, if not that each sample keeps its class"))
    group = parser.add_argument_group("time, memory and cores")
    help = "for each radius of each sample, and for each sample's --radius (default: 10)"
    group.add_argument("--timeout", type=options.seconds, metavar="S", help=help)
    options.add_memory(group)
    options.add_jobs(group)
    group.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to spread the samples over")
    options.add_reading(parser)


def certify(arguments: Arguments) -> int:
    """Prove how many samples of a data set keep their answer under small changes, and write a report."""
    from vnnkit.robustness.certification import SUMMARY_HEADINGS
    from vnnkit.robustness.certify import certify

    names = ("labels", "label_column", "radius", "timeout", "memory", "proofs", "jobs", "scheduler", "overwrite")
    settings = options.given(arguments, *names) | options.ball_options(arguments) | options.goal_options(arguments)
    settings["epsilon"] = options.flat(arguments.epsilon) or ()
    network = options.model_file(arguments.network, arguments)
    with output.progress_bar("samples") as progress:
        done = certify(network, arguments.samples, arguments.output, progress=progress, notify=output.tell, **settings)
    output.warn(done.findings)
    if done.resumed:
        output.tell(f"{done.resumed} of the results were in {arguments.output} already; --overwrite does them again")
    if arguments.json:
        output.print_json(done.to_json())
        return int(not done.ok)
    output.print_table(SUMMARY_HEADINGS, done.summary())
    if done.searched:
        output.say(f"the median proved radius is {done.median_radius:.3g}")
    if arguments.proofs:
        proved = [sample for sample in done.samples if sample.proved is not None]
        certified = sum(sample.certified == sample.proved for sample in proved)
        output.say(f"{certified:,} of {plural(len(proved), 'proof')} with a certificate")
    output.say(f"wrote {done.page}")
    return int(not done.ok)
