"""The static package index: publishing to it, and promoting, yanking and pruning what it holds."""
