"""Gives a command one flag for each field of its settings, so that the two cannot drift apart."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, get_origin

import typer
from pydantic.fields import FieldInfo

from stoker.cli.settings import BaseStokerSettings

_Settings = TypeVar("_Settings", bound=BaseStokerSettings)

ServerUrl = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", help="The server. Default: the one on this machine."),
]
ServerKey = Annotated[
    str | None, typer.Option(metavar="KEY", help="The server's key. Default: STOKER_API_KEY.")
]


def with_settings(
    kind: type[_Settings], *, positional: str | None = None
) -> Callable[[Callable[[_Settings], None]], Callable[..., None]]:
    def decorate(run: Callable[[_Settings], None]) -> Callable[..., None]:
        def command(**flags: Any) -> None:
            run(
                kind.load(
                    **{name: value for name, value in flags.items() if value not in (None, [])}
                )
            )

        parameters = [
            _parameter(name, field, positional=name == positional)
            for name, field in kind.model_fields.items()
        ]
        command.__name__, command.__doc__ = run.__name__, run.__doc__
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return command

    return decorate


def _parameter(name: str, field: FieldInfo, *, positional: bool) -> inspect.Parameter:
    """Values stay text here. The settings parse them, the same way wherever they come from."""
    kind = (
        bool
        if field.annotation is bool
        else list[str]
        if get_origin(field.annotation) is list
        else str
    )
    text = field.description or ""
    if field.default_factory is None and field.default not in (None, [], "") and kind is not bool:
        text += f" Default: {field.default}."
    if positional:
        flag = typer.Argument(help=text, metavar=name.removesuffix("s").upper(), show_default=False)
    else:
        flag = typer.Option(
            help=text,
            metavar=None if kind is bool else name.rpartition("_")[2].upper(),
            show_default=False,
        )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, flag]
    )
