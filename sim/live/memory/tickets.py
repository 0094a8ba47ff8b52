"""Tickets: what a later rating needs to know of its step, as JSON data that the caller keeps."""

import uuid
from dataclasses import dataclass, field
from typing import Any

import msgspec

from entrench.models.errors import InputError
from entrench.sim.traces.records import Count


class Ticket(msgspec.Struct):
    issuer: str
    step: Count  # As the trace numbers it.
    task: str
    shown: list[Count]
    written: Count | None
    given: list[str]  # Which of "score" and "verdict" the step had at once.


@dataclass
class Tickets:
    """Which tickets a memory honours. Each opening is a new issuer, since steps after the last save are lost."""

    issuer: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    ends: dict[str, int] = field(default_factory=dict)  # For each issuer, the step after its last.
    used: dict[str, set[int]] = field(default_factory=lambda: {"score": set(), "verdict": set()})

    def issue(self, step: int, task: str, shown: list[int], written: int | None, given: list[str]) -> dict[str, Any]:
        self.ends[self.issuer] = step + 1
        return msgspec.structs.asdict(Ticket(self.issuer, step, task, shown, written, given))

    def check(self, data: Any, brings: list[str]) -> Ticket:
        """Return a ticket that is this memory's, and whose step still lacks what it `brings`."""
        try:
            ticket = msgspec.convert(data, Ticket)
        except msgspec.ValidationError:
            raise InputError("This is not a ticket. Give `slate.ticket`, as it is after `learn`.") from None
        if ticket.step >= self.ends.get(ticket.issuer, 0):
            raise InputError("This ticket is another memory's, or its step came after the save that was loaded.")
        for name in brings:
            if name in ticket.given or ticket.step in self.used[name]:
                raise InputError(f"Step {ticket.step} has a {name} already, and a second would count twice.")
        return ticket
