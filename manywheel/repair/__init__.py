"""Making a wheel load with no environment set up: `planner` decides, `apply` writes and verifies."""
