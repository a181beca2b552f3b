"""Finding a rig's devices, calibrating them, checking them, and putting the arms to rest."""
