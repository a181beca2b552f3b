"""A short name for how a rig turns joint positions into numbers."""

import hashlib
import json

from evorl.spec.rig import Rig


def calibration_fingerprint(rig: Rig) -> str:
    """A PiperX keeps its zero in its own firmware, so this covers the ports, units and ranges."""
    joints = rig.joints
    facts = [
        rig.robot_type,
        rig.arm_ports,
        joints.units,
        joints.lower.tolist(),
        joints.upper.tolist(),
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:12]
