"""MLflow's way in: a saved model's MLmodel file names this module, so it cannot be renamed."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

from deconfound.errors import InputError
from deconfound.pipelines.prediction import predictor_of


@dataclass(frozen=True)
class _Wrapper:
    predictor: ModuleType
    model: Any

    def predict(self, model_input: Any, params: Any = None) -> Any:
        import pandas

        return self.predictor.pyfunc_predict(self.model, pandas.DataFrame(model_input))


def _load_pyfunc(path: str) -> _Wrapper:
    if not (predictor := predictor_of(path)):
        raise InputError(f"{path} holds no deconfound model.")
    return _Wrapper(predictor, predictor.load_model(path))
