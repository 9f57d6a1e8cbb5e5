"""What tests share: controllers, the hosts they run on, images, and waiting."""

from harness.paths import CACHE, ROOT, program
from harness.waiting import eventually

__all__ = ["CACHE", "ROOT", "eventually", "program"]
