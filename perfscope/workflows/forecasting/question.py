"""The one road to a forecast: a `Question` is put to each GPU, and the answers are gathered in a `Prediction`.

A new kind of input is a new `Question`, which `predict.question_of` recognises.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from perfscope.core.catalogue import GpuChoice, find_gpus
from perfscope.models.forecast import Forecast, Prediction
from perfscope.models.forecaster import AS_SHIPPED, Forecaster, Setting
from perfscope.workflows.forecasting.saving import Destination


class Question(ABC):
    """Something to forecast, checked and prepared once for any number of GPUs."""

    @abstractmethod
    def forecasts(self, cards: Sequence[Forecaster]) -> Iterator[Forecast]:
        """The forecasts for each card, in the cards' order."""

    def prediction(self, forecasts: list[Forecast]) -> Prediction:
        """The forecasts, with whatever holds on every card: what was asked, and warnings about it."""
        return Prediction(forecasts=forecasts)

    @property
    def gpus_used(self) -> int:
        """How many GPUs it occupies while it runs."""
        return 1


def ask(
    question: Question,
    gpu: GpuChoice | Iterable[GpuChoice],
    setting: Setting = AS_SHIPPED,
    *,
    calibrated: bool = True,
    save: Destination | None = None,
) -> Prediction:
    """With ``save``, each forecast that comes with a predicted run is stored there."""
    gpus = find_gpus(gpu)
    answers = question.forecasts([Forecaster.for_user(one, setting, calibrated=calibrated) for one in gpus])
    forecasts = save.store(answers, gpus) if save else list(answers)
    prediction = question.prediction(forecasts)
    warnings = [*prediction.warnings, *(caution for forecast in forecasts for caution in forecast.cautions)]
    return msgspec.structs.replace(prediction, warnings=list(dict.fromkeys(warnings)))
