"""Which target --backend means on this machine, what stands in for it, and why it cannot build or run."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from trtmend.engine import child
from trtmend.engine.drivers import DRIVERS, driver_of
from trtmend.targets import Target
from trtmend.targets.target import read_backend

AUTO = "auto"


def choose(asked: str) -> Target:
    """A product with no version is the one that is installed."""
    if asked == AUTO:
        return next((driver for driver in DRIVERS if driver.installation()), DRIVERS[-1]).installed().target
    product, version = read_backend(asked)
    if version:
        return Target(product, version)
    return next(driver for driver in DRIVERS if driver.product == product).installed().target


def stand_in(target: Target) -> Target | None:
    """What can try a model for a target that cannot build here: a later version of it, or else the other product."""
    if not driver_of(target).build_obstacle():
        return None
    for driver in (each.installed() for each in DRIVERS):
        is_later = driver.target.version > target.version
        if (is_later if driver.product == target.product else driver.stands_in_for_others) and (
            not driver.build_obstacle()
        ):
            return driver.target
    return None


def plugins_among(names: Collection[str], target: Target) -> frozenset[str]:
    """Those that the target has. If it is not here to be asked, those that come with it."""
    if not names or why_cannot_build(target):
        return frozenset(filter(target.bundles, names))
    registered = child.call("trtmend.engine.libraries:registered_plugins", target, kind=driver_of(target).worker_kind)
    return frozenset(registered.intersection(names))


def why_cannot_build(target: Target) -> str | None:
    obstacle = driver_of(target).build_obstacle()
    return str(obstacle) if obstacle else None


def why_cannot_run(target: Target, asked_gpus: Sequence[str] = ()) -> str | None:
    obstacle = driver_of(target).run_obstacle(asked_gpus)
    return f"the engine was not run, because {obstacle}" if obstacle else None
