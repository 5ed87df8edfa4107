"""The main job: from an agent model to its functional response and its Hopf threshold."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from lvfit.agents.covariates import require_steady_covariates
from lvfit.agents.driver.placement import compile_for
from lvfit.agents.interventions import IDLE
from lvfit.agents.model import AgentModel
from lvfit.assays.drift import Drift, drift_of, unsupported
from lvfit.assays.forcing import unstated_season
from lvfit.assays.onset_result import Onset
from lvfit.assays.onset_search import work_budget
from lvfit.assays.pilot import coexisting_means, world_side
from lvfit.assays.runner import Runner
from lvfit.assays.search_range import SearchRange
from lvfit.bridge.mean_field import mean_field
from lvfit.bridge.sources import ModelSource, as_own_model, as_prey_and_predator
from lvfit.core.errors import ComputationError, InputError, whole
from lvfit.core.estimates import Threshold
from lvfit.core.machine import Start, background
from lvfit.core.progress import name_stage, progress
from lvfit.core.text import counted
from lvfit.equations.model import Equations
from lvfit.equations.stability.branch import is_capacity
from lvfit.equations.stability.periodic import is_forced
from lvfit.inference.fit import MOST_ROWS
from lvfit.inference.results.series_fit import Fit
from lvfit.series.kills import kill_curve
from lvfit.series.summary import summarise
from lvfit.studies import forms, routes
from lvfit.studies.result import HOLLING, Study
from lvfit.studies.routes import Answer, Refit, scaled
from lvfit.studies.swings import swings

Followed = tuple[Drift, dict[str, list[float]]]  # With the swings at several capacities.


def _is_enrichable(model: AgentModel) -> bool:
    name = model.capacity_parameter
    return name in model.declared and bool(np.isfinite(getattr(model, name)))


def _fails_season_check(main: Fit) -> bool:
    return any(not check["agrees"] for check in main.checks if check["kind"] == "season")


def _at_answer(model: AgentModel, hopf: Answer) -> AgentModel:
    """The model at its threshold, or as given if the answer is no value of its parameters."""
    name = hopf.parameter
    is_in_animals = hopf.route == routes.FIT and not _is_enrichable(model)
    if hopf.estimate is None or is_in_animals or name not in model.declared:
        return model
    declared = model.declared[name]
    value = float(np.clip(hopf.estimate, declared.at_least, declared.at_most or np.inf))
    return model.changing_only(name, round(value) if declared.whole else value)


def _are_close(first: Answer, second: Answer) -> bool:
    if first.parameter != second.parameter or not (first.estimate and second.estimate):
        return first == second
    reach = math.expm1(routes.NEAR_ENOUGH) * min(first.estimate, second.estimate)
    return abs(first.estimate - second.estimate) <= reach


def _withdrawn(found: Study, withdraw: Callable[[Any], Any], note: str) -> Study:
    """Without a threshold by any route."""
    return replace(
        found,
        hopf=replace(withdraw(found.hopf), route=None),
        thresholds={route: withdraw(one) for route, one in found.thresholds.items()},
        onset=found.onset and withdraw(found.onset),
        notes=[*found.notes, note],
    )


def _after_drift(found: Study, drift: Drift) -> Study:
    """A world that is still changing has no threshold."""
    found = replace(found, drift=list(drift.changes), long_run=drift.run)
    if drift.untested:
        return replace(found, notes=[*found.notes, f"The world may not have settled: {drift}."])
    if not drift.changes:
        return found
    note = (
        "The fits describe only the start of a world that drifts. Let it settle with "
        f"{'a longer ' if found.burn_in else ''}`burn_in=`, or hold fixed what changes."
    )
    return _withdrawn(found, drift.withdrawn, note)


def _with_unstated_season(found: Study, reason: str) -> Study:
    """Every route would describe another world, and so would the model's own equations."""
    found = _withdrawn(
        found,
        partial(unsupported, reason=reason),
        "The push test was left out, since it must know the season's period.",
    )
    fits = {name: forms.as_unsupported(one, reason) for name, one in found.fits.items()}
    hopf = replace(found.hopf, reason=reason)
    return replace(
        found, hopf=hopf, fits=fits, regime="undecided", mean_field=None, unstated_season=reason
    )


@dataclass
class Stages:
    """A study's work, each part of it begun as soon as what it needs is known.

    Fits hold Python's lock, and a long run takes one core, so neither fills the machine alone.
    Every part has its own random numbers, so the order in which they end changes nothing.
    """

    model: AgentModel
    formulation: forms.Formulation
    runner: Runner
    runs: int
    steps: int
    fits_every_row: bool
    onset: bool
    vary: str | None
    _long_runs: dict[Answer, Future[Followed]] = field(default_factory=dict)

    @property
    def capacity(self) -> str | None:
        name = self.model.capacity_parameter
        return name if name in self.model.declared else None

    def _compile_likely_wide_world(self) -> None:
        """Compiling takes one core, so the wider world's can go beside that of the given one."""
        model = self.model
        if _is_enrichable(model) and model.is_traceable:
            counts = np.maximum(model.initial_counts(), 1)
            side = world_side(model, counts, any(model.with_traits()))
            # Waiting for the given world's start lets its step, which is needed first, go first.
            compile_for(model, self.runs, [IDLE], self.runner.device, steps=0)
            routes.compile_wide_world(model, side, self.runner.device)

    def _unstated_season(self, series: xr.Dataset) -> str:
        model = self.model
        if not model.allows_interventions:  # Only the fit's checks can look for one.
            return ""
        budget = work_budget(routes.ROUGH_PUSH, bool(series.attrs["has_traits"]))
        return unstated_season(model, coexisting_means(series), budget, self.runner)

    def _side(self, main: Fit) -> int:
        has_traits = bool(main.series.attrs["has_traits"])
        species = [main.data.columns.index(name) for name in self.model.species]
        return world_side(self.model, main.data.means[species], has_traits)

    def _follow(
        self, start: Start, answer: Answer, series: xr.Dataset, side: int
    ) -> Future[Followed]:
        """The long run and the swings at this answer, or at an earlier one that is close to it."""
        model = self.model

        def follow() -> Followed:
            drift = drift_of(_at_answer(model, answer), series, side, self.runner)
            if answer.estimate and answer.parameter == self.capacity and not self.runner.season:
                return drift, swings(model, answer.estimate, self.runner)
            return drift, {}

        for earlier, begun in self._long_runs.items():
            if _are_close(earlier, answer):
                return begun
        self._long_runs[answer] = start(follow)
        return self._long_runs[answer]

    def _is_in_capacity(self, main: Fit) -> bool:
        name = main.options.vary
        if name in self.model.declared:
            return name == self.capacity
        return name == "K" or is_capacity(main.equations, name)

    def _first_threshold(self, main: Fit) -> Threshold:
        if not self._is_in_capacity(main):
            return main.hopf()
        found = scaled(main.hopf(), 1 / self.model.capacity_scale)
        return replace(found, parameter=self.capacity or main.options.vary)

    def _can_refit(self, main: Fit) -> bool:
        """A refit starts runs about the equations' equilibrium, at another carrying capacity."""
        equations = main.equations
        return (
            _is_enrichable(self.model)
            and self._is_in_capacity(main)
            and main.options.vary == equations.hopf_parameter
            and equations.states == self.model.species
            and not (self.runner.season or equations.inputs or _fails_season_check(main))
        )

    def _refit(self, main: Fit, side: int) -> tuple[Refit | None, list[str]]:
        if not self._can_refit(main):
            return None, []
        name_stage("runs at the threshold")
        try:
            refit = routes.refit_at_threshold(self.model, main, side, self.runner)
        except (InputError, ComputationError) as error:
            return None, [f"Runs at the threshold allow no fit: {error}."]
        if not (refit and refit.hidden_bias and refit.threshold.status == "found"):
            return refit, []
        note = (
            "States other than the counts show in the tallies. The refit's interval allows "
            f"{refit.hidden_bias:.1%} for them."
        )
        return refit, [note]

    def _by_fits(
        self,
        series: xr.Dataset,
        main: Fit,
        others: forms.OtherFits,
        refit: Refit | None,
        refit_notes: list[str],
    ) -> Study:
        """The study as it stands before the push test and the long run."""
        model = self.model
        trials = others.trials
        fits, notes = forms.all_fits(main, others)
        if (sizes := main.series.sizes) != series.sizes:
            notes.append(
                f"To save time, the fits use the first {sizes['time'] - 1:,} steps of "
                f"{counted(sizes['run'], 'run')}. With `steps=` they use all."
            )
        thresholds = {}
        if trials and trials.status == "converged" and main.supported and main.name == HOLLING:
            from_trials = forms.threshold_from_trials(trials, main)
            thresholds[routes.TRIALS_ROW] = scaled(from_trials, 1 / model.capacity_scale)
        thresholds[routes.FIT_ROW] = self._first_threshold(main)
        fitted = Answer.by(routes.FIT, thresholds[routes.FIT_ROW])
        if refit:
            thresholds[routes.REFIT_ROW] = refit.threshold
            fitted = Answer.by(routes.REFIT, refit.threshold)
        if others.budget:
            thresholds[others.budget.name.replace("-", " ")] = others.budget.hopf()
        has_kills = "kills" in series
        theory = mean_field(model)
        period = self.formulation.period
        return Study(
            model=model,
            runs=series,
            summary=summarise(series),
            fits=fits,
            refit=refit and refit.fit,
            refit_area=refit.area if refit else 1,
            refit_unit=refit.unit if refit else model.capacity_scale,
            trials=trials,
            hopf=fitted,
            thresholds=thresholds,
            onset=None,
            kill_curve=kill_curve(series) if has_kills else {},
            kills_by_predators=forms.kills_by_predators(series, fits[HOLLING]) if has_kills else {},
            swings={},
            regime=forms.regime(main),
            mean_field=None if period and theory and not is_forced(theory) else theory,
            notes=notes + refit_notes,
            equations=main.name,
            period=period,
            burn_in=self.runner.burn_in,
        )

    def _push_parameter(self, fitted: Threshold, budget: Threshold | None) -> str | None:
        if self.vary:
            return self.vary
        if fitted.parameter != self.capacity and fitted.parameter in self.model.declared:
            return fitted.parameter if 0 < getattr(self.model, fitted.parameter) < np.inf else None
        if _is_enrichable(self.model):
            return self.capacity
        return budget.parameter if budget else None

    def _with_push_test(
        self, found: Study, refit: Refit | None, budget: Threshold | None, side: int
    ) -> Study:
        """And with the best-supported answer."""
        model = self.model
        vary = self._push_parameter(found.hopf, budget)
        measured: Onset | None = None
        if self.onset and not model.allows_interventions:
            note = (
                f"The push test was left out: it needs interventions in a run, and {model.name} "
                "only returns counts."
            )
            found = replace(found, notes=[*found.notes, note])
        elif self.onset and vary:
            guide = refit if vary == self.capacity else None
            measured = routes.push_test(model, vary, found.hopf, budget, guide, side, self.runner)
            found = replace(found, thresholds=found.thresholds | {routes.PUSH_ROW: measured})
        hopf = routes.best_supported(found.hopf, measured, budget)
        return replace(found, onset=measured, hopf=hopf)

    def run(self, meanwhile: Callable[[Study], object]) -> Study:
        model, runner = self.model, self.runner
        with background() as start, ExitStack() as bar:
            compiling = start(self._compile_likely_wide_world)
            series = runner.free(model, self.steps, self.runs)
            if runner.burn_in and not coexisting_means(series).any():
                raise ComputationError(f"every run of {model.name} loses a species in the burn-in")
            bar.enter_context(progress(f"studying {model.name}"))
            season_test = start(partial(self._unstated_season, series))
            part = series if self.fits_every_row else self.formulation.affordable_part(series)
            fitting = start(partial(forms.other_fits, model, self.formulation, part, runner))
            main = forms.flexible_fit(self.formulation, part, runner.seed)
            compiling.result()

            side = self._side(main)
            follow = partial(self._follow, start, series=series, side=side)
            if reason := season_test.result():
                fitted = self._by_fits(series, main, fitting.result(), None, [])
                meanwhile(found := _with_unstated_season(fitted, reason))
                return _after_drift(found, follow(found.hopf).result()[0])
            first = Answer.by(routes.FIT, self._first_threshold(main))
            # A later route seldom moves the answer far, and so seldom needs another long run.
            if first.status == "found" and model.has_cheap_runs:
                follow(first)
            is_whole = part.sizes == series.sizes  # If not, a refit would be slow too.
            refit, notes = self._refit(main, side) if is_whole else (None, [])
            others = fitting.result()
            fitted = self._by_fits(series, main, others, refit, notes)
            if fitted.hopf.status == "found":
                follow(fitted.hopf)

            name_stage("push test and long run" if self.onset else "long run")
            budget = others.budget and others.budget.hopf()
            pushing = start(partial(self._with_push_test, fitted, refit, budget, side))
            meanwhile(fitted)
            found = pushing.result()
            name_stage("long run")
            drift, swung = follow(found.hopf).result()
        return _after_drift(replace(found, swings=swung), drift)


def study(
    model: ModelSource,
    steps: int | None = None,
    runs: int = 32,
    seed: int = 0,
    *,
    equations: type[Equations] | str | None = None,
    season: Sequence[str] | str | None = None,
    period: float | None = None,
    burn_in: int = 0,
    onset: bool = True,
    vary: str | None = None,
    device: str = "auto",
    meanwhile: Callable[[Study], object] | None = None,
) -> Study:
    """Simulate, fit, run feeding trials, and test the fitted threshold against the agents.

    A world gets no threshold if it is still changing in one long run, or has a season that was not
    stated.

    Args:
        model: An agent model of prey and predators or its class, a simulator's function, or a Mesa
            model's class.
        steps: The length of a run. By default the model's `study_steps`, and slow fits then use
            only part of the runs.
        runs: The number of free runs to fit.
        seed: The same seed gives the same result.
        equations: Those to fit with flexible rates, as a class or its name. By default
            "rosenzweig-macarthur".
        season: One or several of their parameters, whose log follows a cosine in the fit.
        period: That of the world's season, in the model's unit of time. It alone makes the push
            test work about the periodic orbit. By default any `forcing_period` of the model or the
            equations, or with `season` a year.
        burn_in: The undisturbed steps before every run, for slow traits to settle.
        onset: Run the push test. Skipping it saves much of the time.
        vary: The parameter that the push test varies. By default that of the equations' threshold,
            usually the carrying capacity K, or on a grid model the predators' gain.
        device: "cpu", "gpu", or "auto" for the faster of those that are present.
        meanwhile: A function that gets the study by its fits alone, while the agents are tested.

    Examples:
        >>> found = lvfit.study(lvfit.Steppe(K=350))
        >>> lvfit.plot.write_report(found, "steppe")
        >>> lvfit.study(meadow, equations=Mine, season="r", period=100, burn_in=5000)
    """
    model = as_prey_and_predator(model, "a study")
    require_steady_covariates(model)
    if vary is not None:
        SearchRange.of(as_own_model(model, "the push test"), vary)
    formulation = forms.Formulation.of(model, equations, season, period, vary)
    runner = Runner.of(model, seed, device, burn_in, formulation.period)
    fits_every_row = steps is not None or not model.has_cheap_runs
    runs = whole("runs", runs, 1, MOST_ROWS)
    steps = whole("steps", runner.span(model) if steps is None else steps, 1, MOST_ROWS)
    if (rows := runs * (steps + 1)) > MOST_ROWS:
        raise InputError(
            f"a study fits at most {MOST_ROWS:,} rows, not {rows:,}; use fewer runs or steps"
        )
    stages = Stages(model, formulation, runner, runs, steps, fits_every_row, onset, vary)
    return stages.run(meanwhile or (lambda _: None))
