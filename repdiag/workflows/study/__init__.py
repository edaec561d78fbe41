"""Many runs: the study file, the sweep, runs.csv and the published report."""
