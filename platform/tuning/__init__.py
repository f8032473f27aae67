"""Runs the jobs of a sweep with Ray Tune, Ray Train and Optuna. The only package that imports Ray."""
