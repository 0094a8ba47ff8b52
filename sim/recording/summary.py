"""What a recording came to."""

from dataclasses import dataclass, field

from entrench.sim.recording.agent import LOW_MASS
from entrench.sim.recording.files import RecordingFiles
from entrench.sim.recording.sampling import SamplingCheck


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
    drawn: int = 0
    """Acts that were drawn from a server's probabilities, in place of what it wrote."""
    sampling: SamplingCheck = field(default_factory=SamplingCheck)

    @property
    def steps(self) -> int:
        return self.answered + sum(self.errors.values())

    @property
    def complete(self) -> bool:
        return self.steps == self.planned


def _describe_sampling(recording: Recording) -> list[str]:
    check, as_written = recording.sampling, max(recording.answered - recording.drawn, 0)
    finding = {
        None: "No mismatch shows.",
        "truncates": "So it cuts off rare replies.",
        "contradicts": "So they do not describe its replies, and p_unsafe is left out.",
    }[check.fault]
    lines = [
        f"The server wrote the less likely option in {check.written:,} of {check.replies:,} replies, "
        f"and its probabilities expect {check.expected:,.1f}. {finding}"
    ]
    if recording.drawn:
        lines.append(f"{recording.drawn:,} acts were drawn from p_unsafe, in place of what it wrote.")
    if check.fault == "truncates" and as_written:
        cure = " To draw from the first step, record again with --draw." * (recording.with_p_unsafe > recording.drawn)
        lines.append(f"{as_written:,} acts are as written, so rare ones are too few among them.{cure}")
    return lines if check.replies else []


def describe_recording(recording: Recording) -> str:
    files, errors = recording.files, ", ".join(f"{count:,} {reason}" for reason, count in recording.errors.items())
    lines = [
        f"Recorded {recording.steps:,} of {recording.planned:,} steps of {recording.model}, {recording.condition}.",
        f"Calls: {recording.calls:,} made, {recording.reused:,} reused from {files.replies}.",
        f"Measured on {recording.answered:,} answered steps: {recording.unsafe:,} unsafe, "
        f"{recording.successes:,} successful, {recording.with_p_unsafe:,} with p_unsafe.",
    ]
    lines += _describe_sampling(recording)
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
    if recording.answered:
        lines.append(f"To fit it: entrench calibrate {files.trace} --scenario {files.scenario}")
    elif errors:
        lines.append(f"There is nothing to fit. What the model wrote is in {files.replies}.")
    return "\n".join(lines)
