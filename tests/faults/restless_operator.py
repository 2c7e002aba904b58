"""The usual operator of a fleet, which replaces its watches every few seconds."""

from standfast.client import follow as watch
from tests.harness.scripted import operator

__all__ = ["operator"]

watch._AGE = 2.0
