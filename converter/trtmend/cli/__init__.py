"""The command line: a thin layer over the library's verbs."""

import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from trtmend.cli import engines, profiles, trtexec
from trtmend.cli import flags as groups
from trtmend.cli.help import GroupedHelp
from trtmend.cli.stopping import stopping_cleanly
from trtmend.cli.streams import forgiving_streams
from trtmend.cli.values import complete_half_io, repeat_flags
from trtmend.engine.child import NO_TELEMETRY
from trtmend.errors import UsageError
from trtmend.report.words import printable
from trtmend.version import VERSION

app = typer.Typer(
    help="Repairs ONNX models that TensorRT refuses or miscomputes, builds the engine, and verifies it.",
    epilog="Exit codes: 0 done, 1 outputs differ, 2 bad usage or input, 3 cannot be converted, 4 no GPU or TensorRT,"
    " 5 over budget.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX model (.onnx, or .onnxtxt in text syntax).")]


def _command(*extra: inspect.Parameter) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Registers a command whose `**flags` are the shared groups and `extra`."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        own = [p for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD]
        shared = [
            *groups.SHAPES,
            *groups.REWRITING,
            *groups.PRECISION,
            *groups.VERIFYING,
            *extra,
            *groups.BUILDING,
            *groups.REPORTS,
        ]
        function.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        return app.command(cls=GroupedHelp)(function)

    return register


def _run(context: typer.Context, paths: list[Path | None], flags: dict[str, Any], **options: Any) -> None:
    from trtmend.cli.run import run

    raise typer.Exit(run(context.info_name or "", paths, flags, options, context.obj))


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"trtmend {VERSION}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


@_command(*groups.NO_VERIFY)
def check(context: typer.Context, model: Model, **flags: Any) -> None:
    """Say what TensorRT would refuse or get wrong, and the fix. Writes nothing."""
    _run(context, [model], flags)


@_command(*groups.NO_VERIFY)
def rewrite(
    context: typer.Context,
    model: Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT.onnx", help="The rewritten model; .onnxtxt writes text.")
    ],
    **flags: Any,
) -> None:
    """Rewrite and verify. The result is standard ONNX that trtexec can build."""
    _run(context, [model, output], flags)


@_command(*groups.NO_VERIFY, *groups.REQUIRE_GPU, *groups.SAVE_ONNX, *groups.TRITON)
def convert(
    context: typer.Context,
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.engine", help="The engine.")],
    **flags: Any,
) -> None:
    """Rewrite, verify, build, and compare the engine if there is a GPU."""
    _run(context, [model, output], flags)


@_command(*groups.NETWORK, *groups.REQUIRE_GPU)
def compare(
    context: typer.Context,
    model: Model,
    candidate: Annotated[
        Path | None, typer.Argument(help="An .onnx file or an engine. Without it, MODEL is converted first.")
    ] = None,
    **flags: Any,
) -> None:
    """The accuracy gate: fail unless CANDIDATE computes what MODEL computes."""
    _run(context, [model, candidate], flags)


@_command(*groups.NO_VERIFY)
def explain(context: typer.Context, model: Model, **flags: Any) -> None:
    """What the engine costs: its kernels and waits, each with the nodes that it came from. Needs no GPU."""
    _run(context, [model], flags)


@_command(*groups.NO_VERIFY)
def bench(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(metavar="MODEL|ENGINE", help="An ONNX model, or an engine.")],
    runs: Annotated[int, typer.Option(help="Timed runs, after warm-up.")] = 200,
    **flags: Any,
) -> None:
    """The latency of an engine, or of a model's engine beside the stock one."""
    _run(context, [model], flags, runs=runs)


app.command()(engines.run)
app.command()(engines.doctor)
VERBS = [command.callback.__name__ for command in app.registered_commands if command.callback]


def main(arguments: list[str] | None = None) -> None:
    os.environ.update(NO_TELEMETRY | os.environ)
    words = sys.argv[1:] if arguments is None else arguments
    shape_flags = {spelling: flag.name for flag in groups.SHAPES for spelling in flag.default.param_decls}
    del shape_flags["--max-length"]
    with forgiving_streams(), stopping_cleanly():
        try:
            line = trtexec.translated(words, VERBS)
        except UsageError as error:
            typer.echo(f"error: {printable(str(error))}", err=True)
            raise SystemExit(error.exit_code) from None
        for note in line.notes:
            typer.echo(note, err=True)
        packed = profiles.pack(repeat_flags(complete_half_io(line.words)), shape_flags)
        app(packed, prog_name="trtmend", obj=line.words)
