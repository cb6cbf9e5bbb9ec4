"""The findings that the checks of `threadhand doctor` report."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from enum import StrEnum, auto


class FindingLevel(StrEnum):
    """How serious a finding is. A fault makes `doctor` exit with status 1."""

    OK = auto()
    WARNING = auto()
    FAULT = auto()


@dataclass(frozen=True)
class DoctorFinding:
    """One line of `doctor`'s report. Its fields are the keys of `doctor --json`."""

    level: FindingLevel
    message: str
    mend: str = ""
    """How to fix the problem."""


Check = AsyncIterator[DoctorFinding]
"""The check of one part of the installation, written as an async generator."""


def ok(message: str) -> DoctorFinding:
    return DoctorFinding(FindingLevel.OK, message)


def warning(message: str, fix: str = "") -> DoctorFinding:
    return DoctorFinding(FindingLevel.WARNING, message, fix)


def fault(message: str, fix: str = "") -> DoctorFinding:
    return DoctorFinding(FindingLevel.FAULT, message, fix)
