"""Devices, weights, progress and output: what every command needs from the machine."""
