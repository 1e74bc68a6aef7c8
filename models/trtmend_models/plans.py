"""What the engine of a model costs when TensorRT-RTX builds it as it is."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from trtmend.engine import backends, child
from trtmend.engine.drivers import driver_of
from trtmend.engine.jobs import BuildJob, BuildProfile
from trtmend.engine.plan import Plan
from trtmend_models.cases import Case


class Counts(NamedTuple):
    """With each loop counted once."""

    launches: int
    waits: int
    activation_bytes: int

    @classmethod
    def of(cls, plan: Plan) -> Counts:
        launches, waits = sum(step.is_launch for step in plan.steps), sum(step.is_wait for step in plan.steps)
        return cls(launches, waits, plan.activation_bytes)

    def is_no_dearer_than(self, other: Counts) -> bool:
        return all(own <= others for own, others in zip(self, other, strict=True))


def stock_plan(path: Path, case: Case) -> Plan | None:
    """In the case's ranges. None if it does not build."""
    target = backends.choose("rtx")
    values = {name: span for name, span in case.profile.items() if name not in case.shapes}
    job = BuildJob(backend=target, model=path.resolve(), profiles=(BuildProfile(case.shapes, values),))
    try:
        return child.call("trtmend.engine.build:build", job, kind=driver_of(target).worker_kind).plan
    except child.Crashed:
        return None
