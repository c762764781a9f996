"""A generated log of a service that takes orders, with faults planted in it."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

KEY_PATTERN = r"ord-\d+"
_TRACE = (
    "\njava.lang.IllegalStateException: ledger is closed"
    "\n\tat shop.pay.Ledger.post(Ledger.java:88)\n\tat shop.pay.Payments.charge(Payments.java:41)"
)
# For each step: the usual seconds before it, and its line.
_STEPS = {
    "accept": (0.0, "INFO [http-{n}] shop.web.Gateway: Accepted order {key} from 10.0.{n}.{m}"),
    "auth": (0.05, "INFO [http-{n}] shop.web.Auth: Checked the token of {key} in {m} ms"),
    "hit": (0.01, "INFO [http-{n}] shop.stock.Cache: Prices for {key} were in the cache"),
    "miss": (0.2, "INFO [http-{n}] shop.stock.Cache: Loaded {n} prices for {key} from /db/{m}"),
    "reserve": (0.1, "INFO [stock-{n}] shop.stock.Store: Reserved item sku-{m} for {key}"),
    "retry": (1.0, "WARN [pay-{n}] shop.pay.Payments: Bank is busy, will retry {key}"),
    "charge": (0.8, "INFO [pay-{n}] shop.pay.Payments: Charged {m}.00 EUR for {key}"),
    "ship": (3.0, "INFO [ship-{n}] shop.ship.Labels: Printed the label of {key} at dock {n}"),
    "done": (0.1, "INFO [http-{n}] shop.web.Gateway: Completed {key} status=201"),
    "crash": (0.5, "ERROR [pay-{n}] shop.pay.Payments: Could not post {key}" + _TRACE),
}
_STALL_SECONDS = 40

# Each takes a normal order's steps, which end in charge, ship and done. None stands for a stall.
FAULTS: dict[str, Callable[[list[str]], list[str | None]]] = {
    "crash": lambda steps: [*steps[:-3], "crash"],
    "never charged": lambda steps: [*steps[:-3], "ship", "done"],
    "charged twice": lambda steps: [*steps[:-2], "charge", "ship", "done"],
    "shipped first": lambda steps: [*steps[:-3], "ship", "charge", "done"],
    "stall": lambda steps: [*steps[:-3], None, "charge", "ship", "done"],
}


@dataclass(frozen=True)
class ServiceLog:
    lines: list[str]  # each with its line end, and its stack trace if it has one
    faults: dict[str, str | None]  # for every order


def service_log(orders: int, day: int, fault_share: float = 0.0) -> ServiceLog:
    """Return a day's log. Orders come about two a second, so their lines interleave."""
    draw, midnight = random.Random(day), datetime(2025, 3, 2) + timedelta(day)
    timed, faults, began = [], dict[str, str | None](), 0.0
    for number in range(orders):
        key, steps = f"ord-{day}{number:07d}", ["accept", "auth"]
        steps += ["hit" if draw.random() < 0.7 else "miss"]
        steps += ["reserve"] * (1 + int(draw.expovariate(0.8)))
        steps += ["retry"] * (draw.random() < 0.06) + ["charge", "ship", "done"]
        faults[key] = fault = draw.choice(list(FAULTS)) if draw.random() < fault_share else None
        began = seconds = began + draw.expovariate(2)
        for step in FAULTS[fault](steps) if fault else steps:
            if step is None:
                seconds += _STALL_SECONDS
                continue
            usual, line = _STEPS[step]
            seconds += usual * draw.gammavariate(2, 0.5)
            timed.append(
                (seconds, line.format(key=key, n=draw.randrange(16), m=draw.randrange(250)))
            )
    timed.sort(key=lambda each: each[0])
    stamps = ((midnight + timedelta(seconds=at)).isoformat(" ", "milliseconds") for at, _ in timed)
    return ServiceLog(
        [f"{at} {line}\n" for at, (_, line) in zip(stamps, timed, strict=True)], faults
    )
