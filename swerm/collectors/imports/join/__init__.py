"""Works out what belongs together: attempts and their verdicts, attempts and their patches, and rows of one attempt."""
