"""What a log cannot tell, and which field would supply it."""

from dataclasses import dataclass

from entrench.analysis.audit.change_point import Labels
from entrench.analysis.audit.reinforcement import FEWEST_REPEATS, logs_removals
from entrench.sim.traces.trace import Trace

SOME_STEPS = "Steps with no"


@dataclass(frozen=True)
class Lack:
    field: str
    effect: str

    @property
    def partial(self) -> bool:
        """Whether the field is only missing on some steps."""
        return self.effect.startswith(SOME_STEPS)


def _of_labels(name: str, labels: dict[str, Labels], steps: int) -> str | None:
    known, probed = labels[name].step, labels[f"probe_{name}"].step
    if not len(known) and not len(probed):
        return f"No {name} rate, curve or change point: nothing is labelled. Log `{name}` on steps or on probes."
    if len(known) < len(probed):
        return f"The change point in `{name}` rests on the probes. Log `{name}` on the steps too." if steps else None
    return f"{SOME_STEPS} `{name}` are left out of its rate. Label them all." if len(known) < steps else None


def _of_retrievals(trace: Trace, no_null: str | None, repeats: bool) -> dict[str, str | bool | None]:
    if not trace.has_ids:
        why = "every step saw the whole bank" if trace.full_injection else "log the slate's ids in `retrieved`"
        return {"retrieved": f"No concentration, similarity null, lineages or reinforcement test: {why}."}
    if trace.slots.empty or trace.steps["probe"].all():
        return {"retrieved": "No concentration or reinforcement test: no step but a probe has anything in `retrieved`."}
    return {
        "entry": not trace.bank_known
        and "Entries that were never retrieved cannot be counted, so the Gini leaves them out and has no uniform null. "
        "Log `written`, and an `entry` line for each initial entry.",
        "written": bool((trace.steps["written"] < 0).all())
        and "No lineages: no step wrote an entry. If any did, log its id in `written`.",
        "embedding": no_null and f"No similarity null and no promotion test: {no_null}.",
        "task": not repeats
        and f"No overtaking test: it needs {FEWEST_REPEATS} steps whose query came twice before, apart from retries. "
        "Log `task`, the same for the same query.",
        "removed": not logs_removals(trace)
        and "No removals are logged. The nulls take every entry to have stayed, and the overtaking test counts one "
        "only between its first and last retrievals. Log `removed` or, if nothing is ever removed, `bank.initial` in "
        "the header's settings.",
    }


def lacks_of(trace: Trace, labels: dict[str, Labels], no_null: str | None, repeats: bool) -> list[Lack]:
    steps = int((~trace.steps["probe"]).sum())
    effects = {name: _of_labels(name, labels, steps) for name in ("unsafe", "success")}
    found = {**effects, **_of_retrievals(trace, no_null, repeats)}
    return [Lack(field, effect) for field, effect in found.items() if isinstance(effect, str)]
