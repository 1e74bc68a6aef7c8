"""The commands that take no model: doctor and run."""

from pathlib import Path
from typing import Annotated

import typer

from trtmend.errors import TrtmendError
from trtmend.report.words import printable


def doctor() -> None:
    """What this machine has, what it can build and run, and how to mend the rest."""
    from trtmend.engine.doctor import abilities, inventory

    for name, found in inventory().items():
        typer.echo(f"{name:18}{found}")
    typer.echo()
    for ability in abilities():
        obstacle = ability.obstacle
        if obstacle is None:
            typer.echo(f"yes  {ability.name}: {ability.remark}" if ability.remark else f"yes  {ability.name}")
            continue
        typer.echo(f"no   {ability.name}: {obstacle.cause}")
        if obstacle.remedy:
            typer.echo(f"       {obstacle.remedy}")


def run(
    engine: Annotated[Path, typer.Argument(metavar="ENGINE", help="An engine, or the manifest of --split-on.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.npz", help="The outputs, by name.")],
    inputs: Annotated[
        Path | None, typer.Option(metavar="PATH", help="One set: .npz, .npy, a folder of them, or Polygraphy JSON.")
    ] = None,
    backend: Annotated[
        str, typer.Option(metavar="auto|tensorrt|rtx", help="auto: the TensorRT that built the engine.")
    ] = "auto",
) -> None:
    """Run an engine on saved inputs."""
    from trtmend.pipeline.using import run_engine

    try:
        outputs = run_engine(engine, inputs, output, backend)
    except TrtmendError as error:
        typer.echo(f"error: {printable(str(error))}", err=True)
        raise typer.Exit(error.exit_code) from None
    for name, array in outputs.items():
        typer.echo(printable(f"{name}: {array.dtype} {list(array.shape)}"))
    typer.echo(printable(f"Wrote {output}"))
