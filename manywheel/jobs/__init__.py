"""What the command line and the Python API share: a job's options, and chains of jobs."""
