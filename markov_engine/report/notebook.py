"""A model in a notebook: its summary and its main table. It needs no plotting library."""

from markov_engine.describe import main_table, summary
from markov_engine.model import Model
from markov_engine.report.markup import joined, table, tag
from markov_engine.wording import sentence

_TOP = 8


def notebook_html(model: Model) -> str:
    return str(joined([tag("p", sentence(summary(model))), table(*main_table(model, _TOP))]))
