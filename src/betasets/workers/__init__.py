"""Reusable worker processes, and the scheduling of tasks over them."""

from betasets.workers.scheduler import run_in_worker, run_tasks
from betasets.workers.warning_relay import deduplicate_warnings, relay_warning

__all__ = ["deduplicate_warnings", "relay_warning", "run_in_worker", "run_tasks"]
