"""The predictive check: do runs of the fitted equations look like the data?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from lvfit.checks import causes
from lvfit.checks.comparison import Check, as_check
from lvfit.checks.statistics import (
    FEWEST_ROWS,
    TOLERATED_LOG_PERIOD,
    Runs,
    compare_runs,
    yearly_share,
)
from lvfit.checks.survival import survival
from lvfit.checks.wording import LENGTH, LOSSES, YEARLY_SHARE, faults
from lvfit.core.errors import ComputationError
from lvfit.core.estimates import Threshold
from lvfit.core.text import duration, number
from lvfit.equations.dynamics import TIME
from lvfit.equations.extensions.drivers import LABEL
from lvfit.equations.model import Equations
from lvfit.equations.stability.equilibria import linearise
from lvfit.inference.data import Data
from lvfit.inference.diagnostics import heterogeneity
from lvfit.inference.diagnostics.replicates import MOST_RUNS, period_without_noise, replicate_runs
from lvfit.inference.diagnostics.states import FittedProcess
from lvfit.inference.likelihoods.method import Method
from lvfit.inference.runs import Run
from lvfit.inference.uncertainty.profile import Uncertainty
from lvfit.series.dates import YEARS
from lvfit.series.periods import ENOUGH_RUNS, cycle_evidence, dominant_period
from lvfit.series.variables import titles_of

FEWEST_CYCLES = 5  # With fewer, simulated statistics vary too widely to reject wrong equations.
NOISELESS = 0.01  # Where simulated ranges vary less than this, a short series tests them well.
YEARLY = 0.3  # A share of the variance.
MOST_COMPARED = 50  # Runs, the longest.
SAME_CYCLE = 1.4  # The ratio of two estimates of one period.


@dataclass(frozen=True)
class Verdict:
    """`fault` says what the equations miss, and `shortage` why the data cannot show that."""

    checks: Sequence[Check] = ()
    fault: str = ""
    shortage: str = ""

    def applied_to(self, found: Threshold) -> Threshold:
        if self.fault:
            reason = f"these equations do not describe the data: {self.fault}"
            return Threshold(parameter=found.parameter, status="unsupported", reason=reason)
        if self.shortage and found.status == "found":
            return replace(
                found, estimate=None, upper=None, status="unidentified", reason=self.shortage
            )
        return found


def _fitted_period(process: FittedProcess) -> float:
    """The period that the fitted equations would have without damping, or NaN."""
    rates = process.model.eigenvalues()
    if rates is None:
        return np.nan
    moduli = np.abs(rates[rates.imag > 0])
    frequency = moduli[0] if len(moduli) else np.exp(np.log(np.abs(rates)).mean())
    return float(2 * np.pi / frequency)


def observed_period(data: Data) -> float | None:
    """The data's own period, or None unless enough of the longest runs show it clearly."""
    runs = sorted((run for run in data.runs if len(run) >= FEWEST_ROWS), key=len)[-MOST_COMPARED:]
    if not runs:
        return None
    columns = list(map(data.columns.index, data.counted_species))
    floor = data.detection_limits[columns]
    logs = [(run.time, np.log(np.maximum(run.counts[None, :, columns], floor))) for run in runs]
    period = float(dominant_period(logs)[0])

    def shows_it(run: Run) -> bool:
        found = (cycle_evidence(run.time, run.counts[:, column]) for column in columns)
        alike = (one for one in found if 1 / SAME_CYCLE < one.period / period < SAME_CYCLE)
        return any(one.is_beyond_doubt for one in alike)

    is_shown = np.average(list(map(shows_it, runs)), weights=list(map(len, runs))) >= ENOUGH_RUNS
    return period if is_shown else None


def _period_fault(model: float, seen: float, unit: str | None) -> str:
    return f"the model cycles in {duration(model, unit)}, the data in {number(seen, 2)}"


def _with_period_fault(check: Check, data: Data, runs: Runs, unit: str | None) -> Check:
    if check["kind"] != "period" or check["agrees"]:
        return check
    if seen := observed_period(data):
        model = np.nanmedian(dominant_period([(run.time, run.logs[1:]) for run in runs]))
        return check | {"fault": _period_fault(model, seen, unit)}
    simulated = duration(check["simulated"]["estimate"], unit)
    observed = number(check["observed"], 2)
    return check | {"fault": f"the model's swings take about {simulated}, the data's {observed}"}


def _period_check_without_noise(process: FittedProcess, unit: str | None) -> list[Check]:
    """For a model whose noisy runs die early. Noise shifts a period, so the tolerance is wide."""
    seen = observed_period(process.method.data)
    if seen is None:
        return []
    try:
        model = period_without_noise(process, seen)
    except ComputationError:
        return []
    if np.isnan(model):
        return []
    gap = abs(np.log(model / seen))
    about = "period, against that without noise"
    numbers = (seen, model, model, model)
    agrees = gap <= np.log(SAME_CYCLE)
    fault = _period_fault(model, seen, unit)
    return [as_check("period", about, numbers, agrees, gap / TOLERATED_LOG_PERIOD, fault)]


def _yearly_check(process: FittedProcess, runs: Runs, unit: str | None) -> list[Check]:
    """For a season that the model lacks. Its own cycle may be fitted to a year, and hide that."""
    data = process.method.data
    year = YEARS.get(unit or "", np.nan)
    is_forced = TIME in process.method.equations.inputs or data.is_driven
    if is_forced or not (data.spacing < year / 3 and np.ptp(runs[0].time) > 2 * year):
        return []
    share = yearly_share(runs, year)
    fault = (
        f"the model has no season, but {share:.0%} of the variance follows the year; "
        "`season=` adds one"
    )
    return [as_check("season", YEARLY_SHARE, (share, 0, 0, YEARLY), share <= YEARLY, fault=fault)]


def _phase_check(process: FittedProcess, runs: Runs, unit: str | None) -> list[Check]:
    """For two species that cycle clearly, and that nothing is known to drive."""
    data = process.method.data
    names = data.counted_species
    if len(names) != 2 or not set(names) <= set(data.states) or data.is_driven:
        return []
    if (state := process.model.equilibrium()) is None or not (seen := observed_period(data)):
        return []
    jacobian = linearise(process.model, np.log(state))[1]
    if not np.isfinite(jacobian).all():
        return []
    prey, predator = map(data.states.index, names)
    needed = causes.response_phase(jacobian, prey, predator, seen)
    return list(causes.phase(runs, names, seen, needed, unit))


def predictive_check(process: FittedProcess, time_unit: str | None) -> Verdict:
    """Where there are runs to spare, a fault in the first few must show in the next few too."""
    first = _check_some_runs(process, time_unit, 0)
    if not first.fault or len(process.method.data.runs) < 2 * MOST_RUNS:
        return first
    second = _check_some_runs(process, time_unit, MOST_RUNS)
    return first if second.fault else second


def _unknowns_by_parameter(equations: type[Equations]) -> dict[str, list[str]]:
    drivers = equations.drivers
    of_drivers = {name for one in drivers for name in one.names}
    groups = {name: [name] for name in equations.declared if name not in of_drivers}
    return groups | {one.parameter: list(one.names) for one in drivers if one.kind == LABEL}


def _check_between_runs(method: Method, uncertainty: Uncertainty, column: str) -> Verdict:
    runs = method.data.runs
    if len(runs) < 2 or method.options.pool:
        return Verdict()
    longest = np.argsort([-len(run) for run in runs], kind="stable")[:MOST_COMPARED]
    groups = _unknowns_by_parameter(method.equations)
    if not (found := heterogeneity.between_runs(uncertainty, groups, longest)):
        return Verdict()
    about = f"sd of log {found[0].parameter} between runs"
    numbers = (found[0].size, 0, 0, heterogeneity.TOLERATED_SD)
    names = [one.parameter for one in found if one.is_clear]
    if not names:
        return Verdict([as_check("runs", about, numbers, True)])
    # Counts seldom tell which parameter it is, and runs most often differ in their enrichment.
    capacity = method.equations.hopf_parameter.partition("[")[0]
    remedy = heterogeneity.remedy(method, capacity if capacity in names else names[0], column)
    fault = f"the runs differ, as if in {' or '.join(names)}; {remedy}"
    return Verdict([as_check("runs", about, numbers, False, fault=fault)], fault)


def _check_absences(method: Method, uncertainty: Uncertainty) -> Verdict:
    """The simulated runs end where a species is lost, so the rows beyond need their own check."""
    groups = _unknowns_by_parameter(method.equations)
    names = [name for group in groups.values() for name in group]
    found = heterogeneity.shift_by_absences(uncertainty, names)
    if found is None:
        return Verdict()
    about = f"shift of log {found.parameter} by the rows that lack a species"
    numbers = (found.size, 0, 0, heterogeneity.TOLERATED_SHIFT)
    fault = (
        f"the rows in which a species is absent need another {found.parameter} than the rest; "
        "`coexisting_only=True` leaves them out"
    )
    check = as_check("absence", about, numbers, not found.is_clear, fault=fault)
    return Verdict([check], check["fault"])


def with_runs_compared(
    verdict: Verdict, method: Method, uncertainty: Uncertainty, series: xr.Dataset
) -> Verdict:
    """With the checks that all parts of the data share the parameters of `method`."""
    verdicts = [
        verdict,
        _check_between_runs(method, uncertainty, titles_of(series).get("run", "run")),
        _check_absences(method, uncertainty),
    ]
    checks = [check for one in verdicts for check in one.checks]
    fault = "; and ".join(one.fault for one in verdicts if one.fault)
    return replace(verdict, checks=checks, fault=fault)


def _check_some_runs(process: FittedProcess, time_unit: str | None, skipped: int) -> Verdict:
    data = process.method.data
    fitted = _fitted_period(process)
    # A noisy run can suggest a period several times too long.
    guesses = (data.clear_period, np.fmin(data.period, fitted), 2 * np.pi / data.frequency)
    period = next(guess for guess in guesses if np.isfinite(guess))
    try:
        runs = replicate_runs(process, np.fmin(period, fitted), skipped)
    except ComputationError as error:
        failure = as_check("simulation", "number of failures", (1, 0, 0, 0), False, 1, str(error))
        return Verdict([failure], str(error))
    rows = period / np.median(np.diff(runs[0].time))
    found = compare_runs(runs, data.counted_species, rows, time_unit)
    checks = _yearly_check(process, runs, time_unit)
    checks += survival(runs, time_unit, is_exact=process.method.tallied is not None)
    checks += [_with_period_fault(one.check(), data, runs, time_unit) for one in found]
    failed = {check["kind"] for check in checks if not check["agrees"]}
    if failed and not any(one.kind == "period" for one in found):
        checks += _period_check_without_noise(process, time_unit)
    if failed - {"memory"}:  # That one names its own cause.
        checks += _phase_check(process, runs, time_unit)
    if failed.intersection(LOSSES):
        checks += causes.recovery(runs, data.counted_species, rows, time_unit)
    fault = faults(checks)
    cycles = sum(np.ptp(run.time) for run in data.runs) / np.fmax(period, fitted)
    sizes = (one.values[1:] for one in found if one.kind in ("range", "level"))
    if cycles >= FEWEST_CYCLES or all(np.nanstd(size) <= NOISELESS for size in sizes):
        return Verdict(checks, fault)
    shortage = (
        f"the series is too short to check the equations: it holds about {cycles:.1f} cycles, "
        f"and {FEWEST_CYCLES} are needed"
    )
    length = as_check(LENGTH, "number of cycles", (cycles, *[FEWEST_CYCLES] * 3), True, 0)
    return Verdict([*checks, length], fault, shortage)
