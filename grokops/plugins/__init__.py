"""The base classes of plug-ins, the lists of the built-in ones, and the loader of users' own."""
