"""Estimators compared over repeated splits."""
