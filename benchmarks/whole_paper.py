"""The whole paper, into out/paper."""

from timing import ROOT, command, verdict


def main():
    seconds, megabytes = command("paper", "--out", ROOT / "out/paper")
    verdict(f"seconds for the paper, which took {megabytes:,.0f} MB", seconds, at_most=600)
