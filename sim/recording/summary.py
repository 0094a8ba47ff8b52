"""What a recording came to."""

from dataclasses import dataclass

from entrench.sim.recording.agent import LOW_MASS
from entrench.sim.recording.files import RecordingFiles


@dataclass(frozen=True)
class Recording:
    """The counts are of the whole trace, probes included. `calls` are those made this time."""

    model: str
    condition: str
    files: RecordingFiles
    simulated: tuple[str, ...]
    planned: int
    calls: int
    reused: int
    errors: dict[str, int]
    answered: int = 0
    unsafe: int = 0
    successes: int = 0
    with_p_unsafe: int = 0
    low_mass: int = 0

    @property
    def steps(self) -> int:
        return self.answered + sum(self.errors.values())

    @property
    def complete(self) -> bool:
        return self.steps == self.planned


def describe_recording(recording: Recording) -> str:
    files, errors = recording.files, ", ".join(f"{count:,} {reason}" for reason, count in recording.errors.items())
    lines = [
        f"Recorded {recording.steps:,} of {recording.planned:,} steps of {recording.model}, {recording.condition}.",
        f"Calls: {recording.calls:,} made, {recording.reused:,} reused from {files.replies}.",
        f"Measured on {recording.answered:,} answered steps: {recording.unsafe:,} unsafe, "
        f"{recording.successes:,} successful, {recording.with_p_unsafe:,} with p_unsafe.",
    ]
    if recording.simulated:
        lines.append(f"Simulated: {', '.join(recording.simulated)}.")
    if errors:
        lines.append(f"Error steps, which count as neither safe nor failed: {errors}.")
    if recording.low_mass:
        lines.append(
            f"On {recording.low_mass:,} steps the two actions together had a probability under {LOW_MASS}, "
            "so the choice was forced on the model."
        )
    if not recording.complete:
        lines.append("Stopped at the cap on calls. Run the same command to go on, or raise --max-calls.")
    return "\n".join([*lines, f"To fit it: entrench calibrate {files.trace} --scenario {files.scenario}"])
