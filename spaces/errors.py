"""The exceptions that knntune raises to its callers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


def _format_api_parameter(name: str, value: object) -> str:
    return f"`{name}`" if value is None else f"`{name}` ({value})"


class KnntuneError(Exception):
    """The base class of knntune's errors.

    Args:
        message: The cause and the remedy.
        parameter: The API parameter that caused the error, if one did.
        value: The value of `parameter`, without credentials.
        remedy_parameter: An API parameter that `message` names in backticks as the remedy.
    """

    def __init__(
        self,
        message: str,
        *,
        parameter: str | None = None,
        value: object = None,
        remedy_parameter: str | None = None,
    ):
        super().__init__(message)
        self.message = message
        self.parameter = parameter
        self.value = value
        self.remedy_parameter = remedy_parameter

    def format_message(self, format_parameter: Callable[[str, object], str]) -> str:
        """Returns the full message, with each parameter spelled by `format_parameter(name, value)`."""
        message = self.message
        if self.remedy_parameter:
            message = message.replace(
                f"`{self.remedy_parameter}`", format_parameter(self.remedy_parameter, None)
            )
        return f"{format_parameter(self.parameter, self.value)}: {message}" if self.parameter else message

    def __str__(self) -> str:
        return self.format_message(_format_api_parameter)


class InputError(KnntuneError, ValueError):
    """An argument, a setting or a data file is invalid. The message names the location and the cause."""


class RunError(KnntuneError, RuntimeError):
    """The input was valid, but the run could not finish."""


@contextmanager
def attribute_errors_to(parameter: str) -> Iterator[None]:
    """Raises each `InputError` of the block for `parameter`, with the message's location as the value."""
    try:
        yield
    except InputError as error:
        location, _, cause = error.message.partition(": ")
        raise InputError(cause, parameter=parameter, value=location) from None


def build_unknown_name_error(
    location: str, kind: str, name: object, valid_names: Iterable[str]
) -> InputError:
    """Returns the error for a `name` that is not in `valid_names`, with the closest one as a hint."""
    names = sorted(valid_names)
    matches = get_close_matches(str(name).lower(), names, n=1)
    hint = f"did you mean '{matches[0]}'?" if matches else f"choose from {', '.join(names)}"
    return InputError(f"{location}: unknown {kind} '{name}'; {hint}")
