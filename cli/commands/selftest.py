"""`fixtensor selftest`."""

import click

from fixtensor.cli.main import MISMATCH
from fixtensor.cli.output.terminal import aligned, progress_bar
from fixtensor.fixedpoint.errors import counted
from fixtensor.fixedpoint.formulas.cpu.jit import rejected_kernels
from fixtensor.runtime.selftest.cases import CASES
from fixtensor.runtime.selftest.comparison import differences
from fixtensor.runtime.selftest.machine import machine_facts


@click.command("selftest")
@click.pass_context
def command(context: click.Context) -> None:
    """Check that this machine gives the bits that all others do.

    Its fast paths are compared with the interpreter, and both with pinned digests.
    """
    click.echo("\n".join(aligned(list(machine_facts().items()), "<")))
    faults = []
    with progress_bar("cases", len(CASES)) as advance:
        for case in CASES:
            faults += [f"{case.name}: {difference}" for difference in differences(case)]
            advance(1)
    for kernel in rejected_kernels():
        faults.append(f"{kernel.name} was rejected, and is not used: {kernel.verdict.failure}")
    for fault in faults:
        click.echo(fault)
    if faults:
        click.echo(f"{counted(len(faults), 'difference')}; please report all of this output")
        context.exit(MISMATCH)
    click.echo(f"{counted(len(CASES), 'case')} give the pinned bits, tuned and interpreted")
