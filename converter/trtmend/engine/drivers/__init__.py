"""How each of the two products is found, started and told what to build for. Nothing else in `engine/` knows them."""

from __future__ import annotations

import os

from trtmend.engine.drivers.base import Ability, Installation, Obstacle, ProductDriver
from trtmend.engine.drivers.rtx import RtxDriver
from trtmend.engine.drivers.standard import StandardDriver
from trtmend.targets import Target

__all__ = ["DRIVERS", "Ability", "Installation", "Obstacle", "ProductDriver", "driver_of", "used_by_polygraphy"]

# `auto` takes the first that is installed, or else the last.
DRIVERS: tuple[type[ProductDriver], ...] = (StandardDriver, RtxDriver)


def driver_of(target: Target) -> ProductDriver:
    return next(driver for driver in DRIVERS if driver.product == target.product)(target)


def used_by_polygraphy() -> ProductDriver:
    driver = RtxDriver if os.environ.get("POLYGRAPHY_USE_TENSORRT_RTX", "0") != "0" else StandardDriver
    return driver.installed()
