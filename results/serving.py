"""MLflow pyfunc loader. Every export's `MLmodel` file stores this module's name."""

from typing import Any

from ..trainables.predictor import Predictor


class _PyfuncModel:
    def __init__(self, model_directory: str):
        self._predictor = Predictor(model_directory)

    def predict(self, inputs: Any, params: dict[str, Any] | None = None) -> list[dict[str, Any]]:
        """Return one prediction per input.

        Args:
            inputs: Strings or records, as a list, an array or a data frame. A single string is one input,
                never a path, so that a request cannot read files on the server.
            params: Required by MLflow's interface, and ignored.
        """
        if hasattr(inputs, "to_dict"):
            inputs = inputs.iloc[:, 0].tolist() if inputs.shape[1] == 1 else inputs.to_dict("records")
        inputs = _convert_to_builtins(inputs)
        return self._predictor.predict(inputs if isinstance(inputs, list) else [inputs])


def _convert_to_builtins(value: Any) -> Any:
    """Recursively convert the numpy values that MLflow's server creates from JSON."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _convert_to_builtins(item) for key, item in value.items()}
    return [_convert_to_builtins(item) for item in value] if isinstance(value, list) else value


def _load_pyfunc(model_directory: str) -> _PyfuncModel:
    """Load the export in `model_directory`. `mlflow.pyfunc.load_model` calls this function by name."""
    return _PyfuncModel(model_directory)
