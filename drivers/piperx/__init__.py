"""The AgileX PiperX arm, over CAN."""
