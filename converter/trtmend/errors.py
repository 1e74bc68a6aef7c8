"""The errors that the library raises. Each has the exit code that the command line gives it."""

from __future__ import annotations

from trtmend.results import Report


class TrtmendError(Exception):
    """Base of all errors. `report` holds what was found before the run stopped, if it got that far."""

    exit_code: int

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


class MismatchError(TrtmendError):
    """The outputs differ."""

    exit_code = 1


class UsageError(TrtmendError):
    """An option is wrong, or a file cannot be read or written."""

    exit_code = 2


class ConversionError(TrtmendError):
    """The model cannot be converted."""

    exit_code = 3


class LengthNeededError(UsageError, ConversionError):
    """All that stops the model is a size that needs `--max-length`."""


class UnavailableError(TrtmendError):
    """A GPU or TensorRT is needed and missing."""

    exit_code = 4


class BudgetError(TrtmendError):
    """The engine costs more than its budget, or its cost is not known."""

    exit_code = 5
