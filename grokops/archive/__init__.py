"""A study as a zip file or a folder: its format, export and import."""
