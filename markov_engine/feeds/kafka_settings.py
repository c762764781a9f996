"""librdkafka settings. They hold secrets, so a message names a setting's source, never its text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from markov_engine.errors import InputError, naming

_QUOTED_TEXT = re.compile(r'"([^"]*)')


@dataclass(frozen=True, repr=False)
class KafkaSettings:
    values: dict[str, str] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)  # by name, such as "k.conf, line 3"

    @classmethod
    def parse(cls, path: str | None, arguments: Sequence[str] = ()) -> KafkaSettings:
        """Read NAME=VALUE lines from a file, and then from the arguments of --kafka."""
        lines = {}
        if path is not None:
            with naming(path), open(path, encoding="utf-8-sig", errors="replace") as file:
                for number, line in enumerate(map(str.strip, file), 1):
                    if line and line[0] not in "#!":
                        lines[f"{path}, line {number}"] = line
        lines |= {f"--kafka option {number}": text for number, text in enumerate(arguments, 1)}
        settings = cls()
        for source, line in lines.items():
            if not (match := re.fullmatch(r"\s*([\w.]+)\s*=(.*)", line, re.DOTALL)):
                raise InputError(f"{source}: a Kafka setting must have the form NAME=VALUE")
            settings.values[match[1]] = match[2].strip()
            settings.sources[match[1]] = source
        return settings

    def describe_error(self, message: str) -> str:
        """Return librdkafka's message about these settings without any text that may be secret."""
        if message.startswith("No such configuration property"):
            quoted_name = next(iter(_QUOTED_TEXT.findall(message)), "")
            # A long name is truncated in the message.
            names = (name for name in sorted(self.sources) if name.startswith(quoted_name))
            source = self.sources.get(next(names, ""), "Kafka settings")
            return f"{source}: librdkafka has no setting of that name"
        for name, source in self.sources.items():
            if "value" in message.lower() and f'"{name}"' in message:
                return f"{source}: the value of the Kafka setting {name} is not valid"
        return f"Kafka settings: {self.redact(message)}"

    def redact(self, message: str) -> str:
        """Replace each value that a message quotes, or that is too long to be there by accident."""
        for name, value in sorted(self.values.items(), key=lambda item: -len(item[1])):
            if len(value) > 5 and name != "bootstrap.servers":
                pattern = re.escape(value) if len(value) < 32 else re.escape(value[:32]) + ".*"
                message = re.sub(pattern, f"<value of {name}>", message, flags=re.DOTALL)
        return message
