"""Running segments: what a lone run and a study both need."""
