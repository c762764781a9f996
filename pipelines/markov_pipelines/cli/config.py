"""`markov run`: commands from a TOML file, checked by the command line's own option definitions."""

import os
import tomllib
from typing import Any

import click

from markov_pipelines.cli.options import PATH

_TOML_TYPES: dict[str, tuple[type, ...]] = {
    "integer": (int,),
    "integer range": (int,),
    "integer or range": (int, str),
    "float": (int, float),
    "boolean": (bool,),
}


@click.command()
@click.argument("config", type=PATH)
@click.pass_context
def run(context: click.Context, config: str) -> None:
    """Run the job, or each [[job]], in a TOML file.

    A job names its `command`, and gives that command's options as keys. Paths are relative to the
    file. Every job's keys and their types are checked before the first one runs.
    """
    from markov_engine import InputError
    from markov_engine.errors import naming

    with naming(config):
        try:
            with open(config, encoding="utf-8-sig") as file:
                settings = tomllib.loads(file.read())
        except ValueError as error:
            raise InputError(f"not a TOML file in UTF-8: {error}") from error
        jobs = settings.pop("job", [{}])
        if not isinstance(jobs, list) or not all(isinstance(job, dict) for job in jobs):
            raise InputError("begin each job with a [[job]] line")
        calls = [_prepared(context, settings | job, os.path.dirname(config)) for job in jobs]
    for call in calls:
        with call:
            call.command.invoke(call)


def commands_of(group: Any, prefix: str = "") -> dict[str, click.Command]:
    """Return every command below a group, by its full name."""
    found: dict[str, click.Command] = {}
    for name, command in group.commands.items():
        nested = isinstance(command, click.Group)
        found |= commands_of(command, f"{prefix}{name} ") if nested else {prefix + name: command}
    return found


def _prepared(context: click.Context, job: dict[str, Any], folder: str) -> click.Context:
    from markov_engine import InputError
    from markov_engine.errors import unknown

    commands = commands_of(context.find_root().command)
    del commands["run"]
    name, beam_arguments = job.pop("command", None), job.pop("beam", [])
    if name is None:
        raise InputError('say what to run, with a line such as command = "fit chain"')
    if str(name) not in commands:
        raise InputError(unknown("command", name, commands))
    if not isinstance(beam_arguments, list):
        raise InputError('beam must be a list of arguments, such as ["--temp_location=/scratch"]')
    parameters = {
        each.opts[-1].lstrip("-").replace("-", "_"): each for each in commands[name].params
    }
    values = {}
    for key, value in job.items():
        if (parameter := parameters.get(key.replace("-", "_"))) is None:
            raise InputError(f"{name}: {unknown('key', key, [*parameters, 'beam'])}")
        values[parameter.name] = _checked(key, value, parameter, folder)
    for key, parameter in parameters.items():
        if parameter.required and parameter.name not in values:
            raise InputError(f'{name}: the key "{key}" is missing')
    everything = (*map(str, beam_arguments), *context.obj)
    try:
        return commands[name].make_context(name, [], context, default_map=values, obj=everything)
    except click.UsageError as error:
        raise InputError(f"{name}: {error.format_message()}") from error


def _checked(key: str, value: Any, parameter: click.Parameter, folder: str) -> Any:
    from markov_engine import InputError
    from markov_engine.io.storage import is_url

    several = parameter.nargs == -1 or parameter.multiple
    if several and not isinstance(value, list):
        value = [value]
    items = value if several else [value]
    is_path = isinstance(parameter.type, click.Path)
    allowed = _TOML_TYPES.get(parameter.type.name, (str,) if is_path else (str, int, float))
    if any(type(item) not in allowed for item in items):
        raise InputError(f'"{key}" must be of type {parameter.type.name}, not {value!r}')
    if is_path:
        items = [
            item if is_url(item) or item == "-" else os.path.join(folder, os.path.expanduser(item))
            for item in items
        ]
    return items if several else items[0]
