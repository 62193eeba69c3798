"""The base classes of plug-ins, the lists of built-in plug-ins, and the loading of users' code."""
