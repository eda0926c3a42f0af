"""`Fitting`: one method on one set of training rows. Nothing is trained until a stage that is not yet done needs it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from socialrec_spark.evaluation.tuning import TuningSettings, tune
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.models.method import Recommender
from socialrec_spark.models.training import Training
from socialrec_spark.progress import journal_notes, note
from socialrec_spark.run.context import Run


@dataclass
class Fitting:
    method: type[Recommender]
    training: Training
    given: Any
    run: Run
    label: str
    start: RecommenderModel | None = None
    settled: bool = False
    notes: dict[str, Any] = field(default_factory=dict)  # from choosing its settings

    @cached_property
    def settings(self) -> Any:
        """Kept as a stage, with what was noted on the way, so that a retry need not tune again."""
        if self.settled:
            return self.given

        def choose() -> dict[str, Any]:
            chosen = self.method.settle(self.training, self.given, self.start)
            trials = self.run.request.settings(TuningSettings).trials
            if trials:
                fixed = {*self.run.request.values, *self.given.model_fields_set}
                chosen, tried = tune(self.method, self.training, chosen, fixed, trials)
                note("trials", tried)
            return {"settings": chosen.model_dump(mode="json"), "notes": journal_notes()}

        kept = self.run.output.value(f"settings-{self.label}", choose)
        self.notes = kept["notes"]
        return self.method.settings_type.parse(kept["settings"])

    @cached_property
    def model(self) -> RecommenderModel:
        return self.method.fitted(self.training, self.settings, self.start)

    @cached_property
    def twin(self) -> Fitting:
        """The same method without trust, tuned in its own right."""
        return Fitting(
            self.method, self.training, self.method.without_trust(self.given), self.run, f"{self.label}-no-trust"
        )

    @property
    def chosen(self) -> dict[str, Any]:
        return {key: value for key, value in self.settings if value != getattr(self.given, key)}
