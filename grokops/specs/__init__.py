"""The frozen pydantic models that describe runs and studies, and the reading of their files."""
