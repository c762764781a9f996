"""The entry point: the list of commands, and how failures become messages and exit codes."""

import gc
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence

import click

from markov_pipelines.cli import (
    analyzing,
    applying,
    config,
    demo,
    detecting,
    evaluating,
    fitting,
    forecasting,
    models,
    streaming,
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="markov-engine")
def markov() -> None:
    """Markov chains and hidden Markov models for event data of any size.

    Try `markov demo`. Batch commands run on Apache Beam; anything after -- goes to Beam.
    """


for _command in (
    fitting.fit,
    applying.score,
    applying.decode,
    applying.classify,
    forecasting.predict,
    forecasting.impute,
    forecasting.sample,
    detecting.detect,
    evaluating.evaluate,
    detecting.templates,
    streaming.stream,
    analyzing.analyze,
    analyzing.report,
    models.merge,
    models.show,
    config.run,
    demo.demo,
):
    markov.add_command(_command)


def run(arguments: Sequence[str]) -> int:
    """Run a command, and return 0, 2 for a mistake in the call or the input, or else 1."""
    ours, beam_arguments = list(arguments), []
    if "--" in ours:
        ours, beam_arguments = ours[: ours.index("--")], ours[ours.index("--") + 1 :]
    try:
        markov.main(ours, "markov", standalone_mode=False, obj=tuple(beam_arguments))
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return 1
    except (ValueError, OSError, MemoryError) as error:
        from markov_engine import InputError
        from markov_pipelines.cli.terminal import say

        if isinstance(error, ValueError) and not isinstance(error, InputError):
            raise
        say(f"markov: {str(error) or 'out of memory'}")
        return 2 if isinstance(error, InputError) else 1
    return 0


def main() -> None:
    # Importing Beam and numba makes many lasting objects, which frequent collection would rescan.
    gc.set_threshold(200_000)
    # Beam logs each worker's error with a traceback, and then raises it too.
    logging.basicConfig(handlers=[logging.NullHandler()])
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
        # Arrow reports a ragged row that isn't UTF-8 this way, and then as an error too.
        sys.unraisablehook = lambda _: None
    # Leave by an exception, so that temporary files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        status = status or 1
    # Tearing down Beam, numba and Arrow takes half a second, and after a failure would wait for
    # workers whose results no one wants.
    os._exit(status)
