"""The built-in methods: the GeomDR penalty, and the gradient transforms."""
