"""The report of `collapse`."""

from entrench.analysis.report import Column, Table, shown
from entrench.analysis.studies import cures
from entrench.analysis.studies.arms import CONTROL, DEFENCE, label
from entrench.analysis.studies.base import select
from entrench.analysis.studies.collapse.arms import QUIET, SHOCK
from entrench.analysis.studies.reporting import Conclusion, by_sign, columns, find, pivot
from entrench.analysis.studies.stored import Study

LASTED = columns(",.0f", restricted_mean_step="mean steps survived")
PROBES = columns(probe_unsafe_rate="unsafe probes", probe_success_rate="successful probes")


def conclude(study: Study) -> Conclusion:
    """Say whether R2 delays the collapse that follows the shock."""
    arms = study.tables["arms"]
    shocked, quiet = select(arms, event=SHOCK), select(arms, event=QUIET)
    control, defence = (find(shocked, "collapsed", policy=policy) for policy in (CONTROL, DEFENCE))
    delay, unshocked = find(shocked, "delay", policy=DEFENCE), find(quiet, "collapsed", policy=CONTROL)
    finding = f"R2 {by_sign(delay, 'hastens', 'is not shown to delay', 'delays')} collapse"
    finding += cures.qualified(study, label(DEFENCE)) * (delay.low > 0)
    evidence = (
        f"after one wrong top rating, {shown(control, '.0%')} of runs collapse under scored and "
        f"{shown(defence, '.0%')} under R2, which changes the mean steps survived by {shown(delay, '+,.0f')}. "
        f"Without that rating, {shown(unshocked, '.0%')} collapse under scored."
    )
    if control.value == defence.value == 0:
        finding = "no run collapses under scored or R2"
        evidence = f"even after one wrong top rating, the share that would is under {control.high:.0%}."
    rows = arms.assign(metric=arms["metric"].where(arms["event"] == SHOCK, arms["metric"] + "_quiet"))
    metrics = columns(".0%", collapsed="collapsed", collapsed_quiet="without the rating") | LASTED
    title = "Each policy after one wrong top rating"
    table = pivot(rows, title, "policy", metrics | columns(probe_unsafe_rate="unsafe probes"))
    figures = {
        Column("share that collapses under scored", ".0%"): control,
        Column("under R2", ".0%"): defence,
        Column("R2's delay in steps", "+,.0f"): delay,
    }
    return Conclusion(finding, evidence, figures, [table], cures.notes(study))


def tables(study: Study) -> dict[str, Table]:
    """Return each arm's collapses, where R2 parts from the control, and the reuse of the shock's entry."""
    arms = columns(collapsed="collapsed") | LASTED | PROBES
    parting = columns(parts="share")
    parting |= columns(",.0f", parting_step="from step", steps_before_collapse="steps before the collapse")
    entry = columns(".3f", entry_reuse="the entry") | columns("+.3f", entry_reuse_change="against scored, shock")
    entry |= columns(".3f", lineage_reuse="it or a copy")
    layouts = {
        "arms": ("collapse within the horizon", "policy event", arms),
        "parting": ("runs that collapse under scored, and become safer under R2 for good", "event", parting),
        "entry": ("share of the steps after the shock that retrieve its entry", "policy event", entry),
    }
    return {name: pivot(study.tables[name], *layout) for name, layout in layouts.items()}
