"""Removes the steps that no result or effect depends on, and then those with nothing to do."""

from mgbcore.schedule.schedule import Schedule, Step


def remove_dead_steps(schedule: Schedule) -> None:
    needed = {result.buffer for result in schedule.results}.union(schedule.effects)
    kept: list[Step] = []
    for step in reversed(schedule.steps):
        if step.kernel.always_runs or any(x.buffer in needed for x in step.kernel.targets):
            needed.update(source.buffer for source in step.kernel.sources)
            kept.append(step)
    schedule.steps = [step for step in reversed(kept) if not step.kernel.is_empty]
