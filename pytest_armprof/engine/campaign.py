"""Measuring a set of tests in rounds of fresh processes, until each is decided or out of time."""

from __future__ import annotations

import time
from collections.abc import Sequence

from pytest_armprof.checkouts.project import Project
from pytest_armprof.checkouts.provenance import Provenance
from pytest_armprof.checkouts.stillness import Stillness
from pytest_armprof.engine.aftermath import Aftermath
from pytest_armprof.engine.extra_passes import take_extra_passes
from pytest_armprof.engine.forecast import Forecast, Progress
from pytest_armprof.engine.rounds import Due, Rounds
from pytest_armprof.engine.trial import Trial
from pytest_armprof.engine.turns import Turns
from pytest_armprof.engine.usage import Accountant
from pytest_armprof.gate.checks import ENOUGH_TO_FAIL, NotCompared
from pytest_armprof.gate.paired import FEWEST_PAIRS, SCREENING_PAIRS
from pytest_armprof.units import listed, plural
from pytest_armprof.workers.protocol import Litter, Spawner

# Before measuring a stored suspect again, so that a slow spell of the machine can pass.
_PAUSE_SECONDS = 0.4


class Campaign:
    def __init__(
        self,
        project: Project,
        spawner: Spawner,
        provenance: Provenance,
        stillness: Stillness,
        accountant: Accountant,
    ) -> None:
        self._project, self._stillness, self._accountant = project, stillness, accountant
        self.rounds, self._copies = Rounds(spawner, provenance), provenance.copies

    def measure(
        self,
        trials: Sequence[Trial],
        progress: Progress,
        other_suspects: int = 0,
        *,
        explain: bool = True,
    ) -> None:
        """``other_suspects`` is how many, measured elsewhere, may share the run's error budget."""
        number = 0
        while due := [(trial, record) for trial in trials for record in trial.open_records]:
            number += 1
            if number == SCREENING_PAIRS + 1 and trials[0].plan.explains:
                progress.say(f"measuring {plural(len(due), 'test')} again to be sure")
            if number > SCREENING_PAIRS and trials[0].plan.explains:
                time.sleep(_PAUSE_SECONDS * any(not record.next_matchup for _, record in due))
            self._round(due, number, progress)
            take_extra_passes(self.rounds, due, progress)
            for trial in dict(due):
                self.account_for(trial)
            suspects = other_suspects
            for trial in trials:
                with trial.charged():
                    suspects += trial.suspects
            for trial in dict(due):
                with trial.charged():
                    trial.assess(suspects)
            self.check_stillness([*dict(due)])
        sound = [trial for trial in trials if not (trial.error or trial.broken)]
        aftermath = Aftermath(self.rounds, self._project.root, self._copies)
        aftermath.look_inside(sound if explain else (), progress)
        aftermath.list_dropped(sound)
        self.check_stillness(trials)
        for trial in trials:
            # Whoever wrote it, the sides may not have read what the run began with.
            world, opened = trial.plan.pairing.world, trial.loaded.opened
            files = trial.usage.files | (
                opened.intersection(world.difference.changed) if world else set()
            )
            self._stillness.look_at(files)
            if touched := sorted(files & self._stillness.touched):
                trial.caveats.append(f"{listed(touched)} was written to during the run.")

    def _round(self, due: Sequence[Due], number: int, progress: Progress) -> None:
        planned = {trial: _visits_to_come(trial, number) for trial, _ in due}
        forecast = Forecast(progress, f"round {number}", len(due), planned)
        visits = self.rounds.visits(
            due, forecast, lambda _: Turns.sample, Litter(family=_family(number))
        )
        for trial, record, visit, paired in visits:
            trial.add(record, visit, paired=paired)

    def account_for(self, trial: Trial) -> None:
        environment = trial.own.visits[-1].ending.environment if trial.own.visits else {}
        trial.usage = self._accountant.usage(trial.plan, trial.loaded, environment)

    def check_stillness(self, trials: Sequence[Trial]) -> None:
        stillness, remedy = self._stillness, "leave the working tree alone, and run it again"
        worlds = {trial.plan.pairing.world for trial in trials}
        changed = {file for world in worlds if world for file in world.difference.changed}
        stillness.look_at(changed.union(*(trial.usage.files for trial in trials)))
        # A module that has vanished was not loaded, but would have been.
        vanished = {file for file in stillness.edited if not (self._project.root / file).exists()}
        switched = "another commit was checked out" if stillness.has_switched() else None
        for trial in trials:
            edited = sorted((trial.usage.files & stillness.edited) | vanished)
            if what := (f"{listed(edited)} changed" if edited else switched):
                trial.broken = NotCompared(f"{what} during the run", remedy, "escape")


def _family(number: int) -> int:
    """Forks of one parent share its luck, so screening takes two, and confirming three others."""
    if number <= SCREENING_PAIRS:
        return min(number - 1, 1)
    turn = number - SCREENING_PAIRS - 1
    return 2 + turn % 3 + 3 * (turn // 9)


def _visits_to_come(trial: Trial, number: int) -> int:
    usual = trial.plan.processes if number <= trial.plan.processes else ENOUGH_TO_FAIL + 1
    if trial.paired.matchup and trial.plan.explains and number <= FEWEST_PAIRS:
        usual = FEWEST_PAIRS
    if number > usual and trial.seconds:
        # What is still undecided is noisy: expect as many visits again, if there is time.
        affordable = trial.seconds_left / trial.seconds * (number - 1)
        return max(int(min(affordable, number)), 1)
    return max(usual - number + 1, 1)
