"""What to do about a fault, by the words that name it."""

import re

_REMEDIES = {
    "disk|cannot write": "Make room on the disk",
    "^recorder": "Wait for the recorder to start again",
    "^pedal": "Plug the pedal in again",
    "^terminal": "Bring the terminal that started this run to the front",
    "no image|^cam": "Check the camera's cable, and plug it in again",
    "blocked|resist|overload": "Free the arm from whatever is in its way",
    "policy|checkpoint": "Take over, or check the policy server and its network",
    "follower|leader": "Check the arm's power and cable",
    "stalled": "Close whatever else is loading this computer",
}


def remedy(fault: str) -> str:
    found = (it for words, it in _REMEDIES.items() if re.search(words, fault))
    return f"{next(found, 'Mend the cause')}, then resume." if fault else ""
