"""`apex scale` leaves a request in the run folder, and the launcher puts its answer beside it."""

import json
import secrets
import time
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel, ValidationError

from apex_core.errors import UsageError
from apex_core.setting_types import IntOrAuto
from apex_core.system.files import write_json
from apex_dqn.run import status

_PATTERN = ".scale-*.request"


class _Request(BaseModel):
    actors: IntOrAuto


def scale(folder: Path, actors: int | str) -> None:
    """Returns once the launcher has agreed. Raises UsageError with its reason if it does not."""
    try:
        fields = _Request.model_validate({"actors": actors}).model_dump()
    except ValidationError:
        raise UsageError(f"--actors takes a number from 1 up, or auto, not {actors!r}") from None
    request = folder / _PATTERN.replace("*", secrets.token_hex(4))
    answer = request.with_suffix(".answer")
    _check_training(folder)
    try:
        write_json(request, fields, durable=False)
        while not answer.exists():
            _check_training(folder)
            time.sleep(0.1)
        if refusal := json.loads(answer.read_text())["refusal"]:
            raise UsageError(refusal)
    finally:
        request.unlink(missing_ok=True)
        answer.unlink(missing_ok=True)


def answer_requests(folder: Path, resize: Callable[[int | None], None]) -> None:
    for request in folder.glob(_PATTERN):
        refusal = None
        try:
            resize(_Request.model_validate_json(request.read_bytes()).actors)
        except FileNotFoundError:  # Withdrawn.
            continue
        except ValueError as error:
            refusal = str(error)
        request.unlink(missing_ok=True)
        write_json(request.with_suffix(".answer"), {"refusal": refusal}, durable=False)


def _check_training(folder: Path) -> None:
    if (state := status.read(folder)["state"]) not in ("starting", "running"):
        raise UsageError(f"{folder} is not training: its state is {state}")
