"""Keeps MLflow's runs in step with what OUT holds."""
