"""The steps of a repair that know about torch and GPU runtimes, which are either linked or bundled."""
