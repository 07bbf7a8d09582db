"""What a push did."""

from swerm.display.console import say
from swerm.stages.publish import Pushed


def show_push(pushed: Pushed) -> None:
    ending = "." if pushed.changed else "; nothing had changed."
    say(f"Push: {pushed.repo_id} is at commit {pushed.commit}{ending}")
