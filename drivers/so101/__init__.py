"""The SO-101 arm: six Feetech STS3215 servos on one serial line."""
