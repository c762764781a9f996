"""The transition diagram in Graphviz's DOT language."""

from itertools import groupby
from typing import Any

from markov_engine.analysis.chain import analyze
from markov_engine.report.sketch import Sketch
from markov_engine.wording import shown


def _text(value: Any) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "&": "&amp;"}
    return f'"{shown(value, 200).translate(str.maketrans(escapes))}"'


def to_dot(model: Any, most: int = 50) -> str:
    """Return the diagram of the `most` busiest states, with a box round each class."""
    sketch = Sketch.of(analyze(model), most)
    lines = [
        "digraph chain {",
        "  rankdir=LR;",
        *[f"  label={_text(sketch.note)};"] * bool(sketch.note),
    ]
    for number, group in groupby(range(len(sketch.names)), sketch.classes.__getitem__):
        places = list(group)
        label, style = ("closed", "solid") if sketch.closed[places[0]] else ("transient", "dashed")
        lines.append(f'  subgraph cluster_{number} {{ label="{label}"; style={style};')
        lines += [*(f"    s{at} [label={_text(sketch.names[at])}];" for at in places), "  }"]
    lines += [
        f'  s{source} -> s{target} [label="{chance:.2g}", penwidth={0.5 + 3 * chance:.2f}];'
        for source, target, chance in sketch.arrows
    ]
    return "\n".join([*lines, "}\n"])
