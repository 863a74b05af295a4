"""The inputs and the rule of a classifier's calibration. Nothing here imports scikit-learn."""
