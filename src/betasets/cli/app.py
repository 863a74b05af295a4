"""Register the commands. Each imports numerical libraries only when it runs."""

import sys
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from betasets._base.versions import __version__
from betasets.cli import apply, train
from betasets.cli.console import configure_console, print_message
from betasets.cli.describe import run_doctor, run_show
from betasets.cli.experiments import run_compare, run_demo, run_replicate

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Predict sets of labels whose average size you choose."""
    if version or context.invoked_subcommand is None:
        print(f"betasets {__version__}" if version else context.get_help())
        raise typer.Exit


class _LazyHelpCommand(TyperCommand):
    """A command that fills {rules}, {libraries} and {adapters} in only when help is requested."""

    def get_help(self, ctx: Any) -> str:
        for option in self.params:
            if "{" in (template := getattr(option, "help", None) or ""):
                vars(option)["help"] = template.format_map(_format_choices())
        return super().get_help(ctx)


def _format_choices() -> dict[str, str]:
    from betasets.learners.libraries import LIBRARIES
    from betasets.learners.r.adapters import ADAPTERS
    from betasets.sets import RULES

    rules = [name.replace("_", "-") for name in RULES]
    choices = {"rules": rules, "libraries": [*LIBRARIES], "adapters": [*ADAPTERS]}
    return {key: ", ".join(names) for key, names in choices.items()}


def _register_command(command: Callable[..., None]) -> None:
    """Register `run_NAME` as NAME, with an option for each field of its dataclass parameters."""
    groups: dict[str, Any] = {}
    parameters: list[Parameter] = []
    for name, parameter in signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
        parameters += signature(groups[name]).parameters.values() if name in groups else [parameter]

    def invoke_command(**options: Any) -> None:
        for name, group in groups.items():
            options[name] = group(*(options.pop(field.name) for field in fields(group)))
        command(**options)

    keywords = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in parameters]
    invoke_command.__signature__ = Signature(keywords)  # type: ignore[attr-defined]
    name = command.__name__.removeprefix("run_")
    app.command(name, cls=_LazyHelpCommand, help=command.__doc__)(invoke_command)


_MODEL_COMMANDS = (train.run_fit, apply.run_predict, train.run_calibrate, apply.run_evaluate)
for _command in (*_MODEL_COMMANDS, run_compare, run_show, run_replicate, run_demo, run_doctor):
    _register_command(_command)


def main(arguments: list[str] | None = None) -> None:
    """Run the command line and exit.

    Parameters
    ----------
    arguments : list of str, optional
        The arguments after the program's name. The default is `sys.argv[1:]`.
    """
    with configure_console():
        try:
            status = app(arguments, prog_name="betasets", standalone_mode=False)
        except typer.TyperException as error:
            print_message(f"Error: {error.format_message()} See --help.")
            status = 2
    sys.exit(status or 0)
