"""Running segments, for a lone run or for a study."""
