"""The one engine behind `diagnose`, summary.json and runs.csv."""
