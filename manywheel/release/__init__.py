"""Cut release branches, publish wheels to a static index, and report on nightly builds."""
