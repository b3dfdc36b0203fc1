"""Measuring a model: success with and without faults, and recovery from fixed mistakes."""
