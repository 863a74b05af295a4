"""Checks of new, unlabeled rows against the training and calibration rows."""
