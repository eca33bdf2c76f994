"""The workers that a run's calls go to: Ray actors, or the calling process."""
